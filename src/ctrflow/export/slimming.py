"""Fewer products for nearly the same logits, judged on a sample of the MLP's inputs."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from ctrflow.export.folding import Layer, through

# How far factoring one layer may move the logit: as a root mean square, and on any one row.
USUAL_MOVE, WORST_MOVE = 0.01, 0.1
# The int8 kernels work on this many columns at a time.
RANK_STEP = 16
# A second product has costs of its own, so the two must be clearly smaller than the one.
WORTHWHILE_SHARE = 0.7


def without_dead_units(layers: list[Layer], inputs: Tensor) -> list[Layer]:
    first, *rest = layers
    if not rest:
        return layers
    outputs = first(inputs)
    live = outputs.any(0)
    live[0] |= not live.any()
    rest[0] = replace(rest[0], weight=rest[0].weight[live])
    return [
        replace(first, weight=first.weight[:, live], bias=first.bias[live]),
        *without_dead_units(rest, outputs[:, live]),
    ]


class _Directions:
    """The directions in which a layer's sums vary, in order of what each does to the logit."""

    def __init__(self, layer: Layer, later: list[Layer], inputs: Tensor) -> None:
        sums = layer.sums(inputs).requires_grad_()
        (slopes,) = torch.autograd.grad(through(later, layer.activate(sums)).sum(), sums)
        # In these coordinates, an error of one size harms the logit as much in any direction.
        harms, axes = torch.linalg.eigh((slopes.T @ slopes).double())
        harms = (harms + harms.mean() * 1e-4 + 1e-30).sqrt()
        variances, directions = torch.linalg.eigh(((sums.detach().double() @ axes) * harms).T.cov().reshape(axes.shape))
        # Each byte between the two factors should carry a like share of the signal and of the harm.
        scales = (variances.flip(0) + variances.max() * 1e-6 + 1e-30) ** 0.25
        self.into = (axes * harms) @ directions.flip(1) / scales
        self.back = ((axes / harms) @ directions.flip(1) * scales).T
        self.layer, self.mean = layer, inputs.mean(0)

    def factors(self, rank: int) -> list[Layer]:
        mixing = torch.from_numpy(dct(np.eye(rank), norm="ortho", axis=0))
        narrowing = (self.layer.weight.double() @ self.into[:, :rank] @ mixing).float()
        return [
            Layer(narrowing, -self.mean @ narrowing),
            Layer((mixing.T @ self.back[:rank]).float(), self.layer.sums(self.mean[None])[0], self.layer.activation),
        ]


def factored(layers: list[Layer], inputs: Tensor) -> list[Layer]:
    """A trained layer uses few of its directions, so two thin matrices can stand for one wide one."""
    first, *rest = layers
    if not rest:
        return layers
    ranks = range(RANK_STEP, int(WORTHWHILE_SHARE * first.weight.numel() / sum(first.weight.shape)) + 1, RANK_STEP)
    # Fitted on half of the rows and judged on all, so that a small sample is not simply learnt by heart.
    directions, logits = _Directions(first, rest, inputs[::2]), through(layers, inputs)

    def is_close(rank: int) -> bool:
        moves = through([*directions.factors(rank), *rest], inputs) - logits
        return bool(moves[1::2].square().mean().sqrt() <= USUAL_MOVE and moves.abs().max() <= WORST_MOVE)

    place = bisect_left(ranks, True, key=is_close)
    return [*(directions.factors(ranks[place]) if place < len(ranks) else [first]), *factored(rest, first(inputs))]

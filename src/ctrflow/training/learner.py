"""A model in training: its weights, their running average, and one step."""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import update_bn

from ctrflow.layout import Array, Examples, Layout
from ctrflow.models.architecture import Architecture
from ctrflow.models.network import Network
from ctrflow.training.adam import Adam
from ctrflow.training.batches import Batch
from ctrflow.training.recipe import VECTOR_SCALE, WEIGHT_RATE, Recipe
from ctrflow.training.table import STATE_COLUMNS, TableOperations, operations
from ctrflow.training.team import DistributedTeam, Team

PREDICTION_CELLS = 160_000


def pooled_blocks(
    ops: TableOperations, table: Tensor, network: Network, examples: Examples
) -> Iterator[tuple[Tensor, Tensor]]:
    curves, size = network.curves(), min(8192, max(256, PREDICTION_CELLS // examples.ids.shape[1]))
    for start in range(0, len(examples), size):
        block = examples[start : start + size]
        yield ops.pool(
            table, curves, *(torch.tensor(array, device=table.device) for array in (block.ids, block.values))
        )


@torch.no_grad()
def predict(ops: TableOperations, table: Tensor, network: Network, examples: Examples) -> Array:
    """Logits, in float32, from a network in evaluation mode."""
    logits = [network(*pooled) for pooled in pooled_blocks(ops, table, network, examples)]
    return torch.cat(logits).cpu().numpy() if logits else np.empty(0, np.float32)


def _zeros(rows: int, columns: int, device: str) -> Tensor:
    # NumPy asks for huge pages, which make random reads of a large table much faster.
    return (
        torch.from_numpy(np.zeros((rows, columns), np.float32))
        if device == "cpu"
        else torch.zeros(rows, columns, device=device)
    )


class Learner:
    def __init__(
        self, layout: Layout, architecture: Architecture, recipe: Recipe, click_rate: float, team: Team
    ) -> None:
        self.recipe, self.team, self.fields, self.width = recipe, team, len(layout.fields), 1 + architecture.vector_dim
        device, self.on_cpu = recipe.device, recipe.device == "cpu"
        torch.manual_seed(recipe.seed)
        self.network = Network(layout, architecture).to(device)
        self.network.bias.data.fill_(math.log(click_rate / (1 - click_rate)))
        self.table = _zeros(layout.table_rows, self.width + STATE_COLUMNS, device)
        for rows in self.table.split(1 << 20):
            rows[:, 1 : self.width] = torch.randn(len(rows), self.width - 1) * VECTOR_SCALE
        self.average_table = _zeros(layout.table_rows, self.width, device).copy_(self.table[:, : self.width])
        self.average_network = copy.deepcopy(self.network).eval()
        if self.on_cpu and self.network.mlp and architecture.activation == "relu" and not architecture.batch_norm:
            from ctrflow.training.live_units import LiveMlp  # A GPU host need not have Numba.

            self.network.mlp = LiveMlp(*self.network.mlp)
        precision = recipe.precision if architecture.wiring.deep else "float32"
        self.ops = operations(layout, architecture, device, getattr(torch, precision))
        self._evaluation_ops = operations(layout, architecture, device)
        # Rates are tensors, so that a captured step sees them change.
        self._full_rates = torch.tensor(
            [WEIGHT_RATE * recipe.table_learning_rate, recipe.table_learning_rate, recipe.learning_rate], device=device
        )
        self._rates = self._full_rates.clone()
        self.optimizer = Adam(self.network.named_parameters(), self._rates[2])
        self.loss_sum = torch.zeros((), device=device)
        # A team reads its row counts back in every step, which a graph can't hold.
        capture = not self.on_cpu and not isinstance(team, DistributedTeam)
        self.step: Callable[[Batch], None] = _Captured(self._step) if capture else self._step

    def set_pace(self, pace: float) -> None:
        torch.mul(self._full_rates, pace, out=self._rates)

    def warm_up(self, batch: Batch) -> None:
        """Compile or load the kernels. Nothing is changed."""
        if self.on_cpu:
            self.ops.pool(self.table, self.network.curves(), *batch[:2])[1].sum().backward()
            rows, gradients = self.ops.gradients()
            self.ops.update(self.table, rows[:0], gradients[:0], self._rates, 1)

    def _step(self, batch: Batch) -> None:
        ids, values, labels, weights = batch
        self.network.zero_grad()
        curves = self.network.curves()
        vectors, low_order = self.ops.pool(self.table, curves, ids, values)
        with torch.autocast(
            self.table.device.type, torch.bfloat16, self.recipe.precision == "bfloat16", cache_enabled=False
        ):
            logits = self.network(vectors, low_order)
        loss = binary_cross_entropy_with_logits(logits, labels, weights) / self.team.workers
        loss.backward()
        self.loss_sum += loss.detach()
        self.team.add_up([parameter.grad for parameter in self.network.parameters() if parameter.grad is not None])
        rows, gradients = self.team.merge_rows(*self.ops.gradients())
        curve_gradient = self.ops.update(
            self.table, rows, gradients, self._rates[:2], len(ids) * self.team.workers * self.fields
        )
        if len(curves):
            curves.backward(curve_gradient)
        self.optimizer.step()

    @torch.no_grad()
    def sweep(self, decay: float, share: float) -> None:
        """Shrink every row by exp(-decay), and move the average by `share` towards the weights."""
        for rows, average in zip(
            self.table[:, : self.width].split(1 << 15), self.average_table.split(1 << 15), strict=True
        ):
            average.lerp_(rows.mul_(math.exp(-decay)), share)
        for average, live in zip(self.average_network.parameters(), self.network.parameters(), strict=True):
            average.lerp_(live, share)

    @torch.no_grad()
    def measure_batch_norm(self, examples: Examples) -> None:
        """Averaged weights need statistics of their own: an average of the running ones fits no weights."""
        network = self.average_network
        blocks = pooled_blocks(self._evaluation_ops, self.average_table, network, examples)
        inputs = (network.deep_input(vectors) for vectors, _ in blocks if len(vectors) > 1)
        if network.mlp is not None:
            torch.manual_seed(self.recipe.seed)
            update_bn(inputs, network.mlp)

    def predict(self, examples: Examples) -> Array:
        return predict(self._evaluation_ops, self.average_table, self.average_network, examples)


class _Captured:
    """A step that, after a few plain runs, is replayed as one CUDA graph."""

    PLAIN_RUNS = 3

    def __init__(self, step: Callable[[Batch], None]) -> None:
        self.step, self.runs = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> None:
        self.runs += 1
        if self.runs <= self.PLAIN_RUNS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.runs == self.PLAIN_RUNS + 1:
            self.inputs = tuple(tensor.clone() for tensor in batch)
            # The loading threads go on copying meanwhile.
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self.step(self.inputs)
        for fixed, tensor in zip(self.inputs, batch, strict=True):
            fixed.copy_(tensor)
        self.graph.replay()

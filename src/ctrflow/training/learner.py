"""A model in training: its weights, their running average, and one step."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from ctrflow.embeddings.store import STATE_COLUMNS
from ctrflow.layout import Array, Examples, Layout
from ctrflow.training.adam import Adam
from ctrflow.training.architecture import Architecture
from ctrflow.training.batches import Batch
from ctrflow.training.cuda_graph import CapturedStep
from ctrflow.training.losses import Loss
from ctrflow.training.network import Network
from ctrflow.training.prediction import embedded_blocks, fastest_store, predict
from ctrflow.training.process_group import DistributedGroup, ProcessGroup
from ctrflow.training.recipe import Recipe

INITIAL_VECTOR_STD = 0.001
# First-order weights learn at this share of the vectors' rate.
FIRST_ORDER_RATE_SCALE = 0.3


def _zeros(rows: int, columns: int, device: str) -> Tensor:
    if device != "cpu":
        return torch.zeros(rows, columns, device=device)
    # NumPy asks for huge pages, which make random reads of a large table much faster.
    return torch.from_numpy(np.zeros((rows, columns), np.float32))


class Learner:
    def __init__(
        self,
        layout: Layout,
        architecture: Architecture,
        recipe: Recipe,
        base_rates: list[float],
        group: ProcessGroup,
        loss: Loss | None = None,
    ) -> None:
        """`base_rates` is each label's share of positives, where the bias starts."""
        self.recipe = recipe
        self.group = group
        device = recipe.device
        self.on_cpu = device == "cpu"
        self.loss = (loss or Loss()).to(device)

        torch.manual_seed(recipe.seed)
        self.network = Network(layout, architecture, len(base_rates)).to(device)
        self.network.bias.data.copy_(torch.tensor([math.log(rate / (1 - rate)) for rate in base_rates]))
        self.spec = spec = self.network.spec
        self.table = _zeros(layout.table_rows, spec.width + STATE_COLUMNS, device)
        for rows in self.table.split(1 << 20):
            rows[:, spec.labels : spec.width] = torch.randn(len(rows), spec.dim) * INITIAL_VECTOR_STD
        self.average_table = _zeros(layout.table_rows, spec.width, device).copy_(self.weights)
        self.average_network = copy.deepcopy(self.network).eval()

        self._in_bfloat16 = recipe.precision == "bfloat16" and self.network.model.is_deep
        self.store = fastest_store(spec, device, torch.bfloat16 if self._in_bfloat16 else torch.float32)
        self._evaluation_store = fastest_store(spec, device)

        # Rates are tensors, so that a captured step sees them change.
        table_rates = [FIRST_ORDER_RATE_SCALE * recipe.table_learning_rate, recipe.table_learning_rate]
        self._full_rates = torch.tensor([*table_rates, recipe.learning_rate], device=device)
        self._rates = self._full_rates.clone()
        # A group reads its row counts back in every step, and a user's model might too. A graph can't hold that.
        captured = not self.on_cpu and architecture.is_built_in and not isinstance(group, DistributedGroup)
        self._parameters = list(self.network.parameters())
        self.optimizer = Adam(self.network, self._rates[2])
        self.loss_sum = torch.zeros((), device=device)
        self.step: Callable[[Batch], None] = CapturedStep(self._step) if captured else self._step

    @property
    def weights(self) -> Tensor:
        """The table without its optimiser's state."""
        return self.table[:, : self.spec.width]

    def scale_learning_rates(self, scale: float) -> None:
        torch.mul(self._full_rates, scale, out=self._rates)

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.table.device.type, torch.bfloat16, self._in_bfloat16, cache_enabled=False)

    def warm_up(self, examples: Examples) -> None:
        """Compile or load the kernels, so that this is not timed as training. Nothing is changed."""
        if self.on_cpu:
            ids, values = torch.tensor(examples.ids), torch.tensor(examples.values)
            embedded = self.store.look_up(self.table, self.network.curves(), ids, values)
            with self._precision():
                logits = copy.deepcopy(self.network)(embedded)
            logits.sum().backward()
            rows, gradients = self.store.gradients()
            self.store.update(self.table, rows[:0], gradients[:0], self._rates, 1)

    def _step(self, batch: Batch) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        curves = self.network.curves()
        embedded = self.store.look_up(self.table, curves, batch.ids, batch.values)
        with self._precision():
            branches = self.network.branches(embedded)
        logloss, loss = self.loss.forward(branches, batch)
        workers = self.group.workers
        (loss / workers).backward()
        self.loss_sum.add_(logloss.detach(), alpha=1 / workers)

        self.group.all_reduce([parameter.grad for parameter in self._parameters if parameter.grad is not None])
        rows, gradients = self.group.merge_rows(*self.store.gradients())
        terms = len(batch.ids) * workers * self.network.shape.fields
        curve_gradient = self.store.update(self.table, rows, gradients, self._rates[:2], terms)
        if len(curves):
            # Not `curves.backward(curve_gradient)`, which imports sympy to compare the shapes.
            (curves * curve_gradient).sum().backward()
        self.optimizer.step()

    @torch.no_grad()
    def sweep(self, decay: float, share: float) -> None:
        """Shrink every row by exp(-decay), and move the average by `share` towards the weights."""
        # In blocks, so that a row is still in the cache for its second use.
        for rows, average in zip(self.weights.split(1 << 15), self.average_table.split(1 << 15), strict=True):
            average.lerp_(rows.mul_(math.exp(-decay)), share)
        for average, live in zip(self.average_network.parameters(), self._parameters, strict=True):
            average.lerp_(live, share)
        for kept, latest in zip(self.average_network.buffers(), self.network.buffers(), strict=True):
            kept.copy_(latest)

    def freeze_batch_norm(self) -> None:
        """Train with the running statistics, and leave them as they are."""
        for module in self.network.modules():
            if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                module.eval()

    @torch.no_grad()
    def measure_batch_norm(self, examples: Examples) -> None:
        """Averaged weights need statistics of their own: an average of the running ones fits no weights."""
        blocks = embedded_blocks(self._evaluation_store, self.average_table, self.average_network, examples)
        torch.manual_seed(self.recipe.seed)
        update_bn((x for x in blocks if len(x.fields) > 1), self.average_network)

    def predict(self, examples: Examples) -> Array:
        """The averaged weights' logits, (rows, labels)."""
        return predict(self._evaluation_store, self.average_table, self.average_network, examples)

"""What a store does with the table: look rows up, collect their gradients, and step them.

A row of the table is a first-order weight for each label, then the vector, then the optimiser's state:
a running mean of the weights' squared gradient, and one of the vector's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from torch import Tensor

from ctrflow.embeddings.embedded import Embedded
from ctrflow.layout import Layout

STATE_COLUMNS = 2
# The running means keep this share of their past in each step.
BETA = 0.9
# Epsilon is the squared gradient of this many typical examples.
EPSILON_EXAMPLES = 4.0
# Keeps a step finite when every gradient is zero.
LEAST_EPSILON = 1e-30


@dataclass(frozen=True)
class TableSpec:
    """The table's dimensions, and which lists are also wanted unpooled."""

    layout: Layout
    dim: int
    labels: int = 1
    sequences: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """The trained columns of a row."""
        return self.labels + self.dim

    @cached_property
    def sequence_columns(self) -> dict[str, tuple[slice, slice]]:
        """Each sequence's columns of `ids`, and of `values`."""
        return {name: (self.layout.id_columns(name), self.layout.value_columns_of(name)) for name in self.sequences}


class Store(Protocol):
    """The table is an argument, so that one store serves the live weights and their average."""

    def look_up(self, table: Tensor, curves: Tensor, ids: Tensor, values: Tensor) -> Embedded:
        """`curves` is added to the table's first rows. The result is valid until the next lookup."""

    def gradients(self) -> tuple[Tensor, Tensor]:
        """After a backward pass through the last lookup: rows of the table, and a gradient for each."""

    def update(self, table: Tensor, rows: Tensor, gradients: Tensor, rates: Tensor, terms: int) -> Tensor:
        """Step the rows, and return the curves' gradient.

        A row moves by rate * g / sqrt(its running mean of g^2 + epsilon). So a rare row takes plain gradient
        steps, which keep the size of its evidence, and a common one takes steps of about the rate.
        `rates` is the weights' and the vectors'. `terms` is how many (example, field) pairs the batch had.
        """

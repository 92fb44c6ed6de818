"""What training needs of a log of clicks alone, whose negatives are drawn afresh in each epoch."""

from typing import Protocol

import numpy as np

from ctrflow.layout import Examples


class Negatives(Protocol):
    per_click: int

    def beside(self, clicks: Examples, rng: np.random.Generator) -> Examples:
        """Each click, followed by `per_click` negatives."""

    def with_held_out(self) -> "Negatives":
        """The same, for training on the validation and test clicks too."""

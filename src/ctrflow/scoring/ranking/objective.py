"""What `rank --by` orders by: a formula of the labels' probabilities and the files' numeric columns."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ctrflow.data.arrays import one_chunk
from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.schema import Column
from ctrflow.errors import DataError, UsageError, suggest
from ctrflow.layout import Array

_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
_FORM = "Use numbers, names, +, -, * and brackets, as in 'bid * (probability + 5 * probability_like)'."
MOST_CHARACTERS = 500

Numbers = Mapping[str, Array]
"""Columns by name."""


def _name(node: ast.AST) -> str | None:
    """A name may have dots, as ad.bid has. Any other goes in quotes."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (start := _name(node.value)):
        return f"{start}.{node.attr}"
    return None


def _names(node: ast.AST) -> Iterator[str]:
    """Refuses anything but the arithmetic that `_value` knows. The formula is parsed by Python, and never run by it."""
    if name := _name(node):
        yield name
    elif isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        yield from _names(node.left)
        yield from _names(node.right)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        yield from _names(node.operand)
    elif not (isinstance(node, ast.Constant) and type(node.value) in (int, float)):
        raise UsageError(f"--by can't use '{ast.unparse(node)}'. {_FORM}")


def _value(node: Any, columns: Numbers) -> Any:
    if name := _name(node):
        return columns[name]
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, columns), _value(node.right, columns))
    if isinstance(node, ast.UnaryOp):
        return -_value(node.operand, columns)
    return float(str(node.value))


@dataclass(frozen=True)
class Objective:
    formula: ast.expr
    outputs: Sequence[str]
    """The names of the model's probabilities."""
    columns: list[str]
    """The formula's other names, which the users or the items must have."""

    @classmethod
    def parse(cls, text: str, outputs: Sequence[str]) -> Self:
        if len(text) > MOST_CHARACTERS:
            raise UsageError(f"--by: the limit is {MOST_CHARACTERS} characters. Give a shorter formula.")
        try:
            formula = ast.parse(text.strip(), mode="eval").body
        except SyntaxError:
            raise UsageError(f"--by: '{text}' is no formula. {_FORM}") from None
        names = list(dict.fromkeys(_names(formula)))
        columns = [name for name in names if name not in outputs]
        if columns == names:
            hint = suggest(names[0], outputs) if names else ""
            raise UsageError(f"--by uses none of this model's scores: {', '.join(outputs)}.{hint}")
        return cls(formula, outputs, columns)

    def __call__(self, probabilities: Array, of_users: Numbers, of_items: Numbers) -> Array:
        """(users, items, labels) -> (users, items)"""
        columns = {name: probabilities[..., label] for label, name in enumerate(self.outputs)}
        columns |= {name: numbers[:, None] for name, numbers in of_users.items()}
        with np.errstate(all="ignore"):
            scores = np.array(_value(self.formula, columns | dict(of_items)), np.float64)
        if not np.isfinite(scores).all():
            raise UsageError("--by gives a score that is too large for a float. Scale its numbers down.")
        return scores


def read_numbers(cells: pa.Table, names: Sequence[str], source: str, decimal_mark: str) -> Numbers:
    """A missing bid has no safe default, so it is refused."""
    numbers = {}
    for name in names:
        problems: dict[int, str] = {}
        numbers[name] = convert(
            RawColumn(one_chunk(cells[name]), Column(name, "number"), decimal_mark), problems
        ).to_numpy()
        if problems or not np.isfinite(numbers[name]).all():
            reason = next(iter(problems.values()), f"column '{name}' has an empty or infinite cell")
            raise DataError(f"{source}: {reason}. --by needs a number in every row.")
    return numbers

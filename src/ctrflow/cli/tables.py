"""Tables that read well on a terminal and in a pipe."""

from collections.abc import Iterable, Sequence


def _printable(cell: object) -> str:
    return "".join(filter(str.isprintable, str(cell)))


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[_printable(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())

"""Where a project keeps each parsed row's past."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ctrflow.data.parsed import Part, read_part
from ctrflow.past.definition import Definition
from ctrflow.past.events import Roles, SortedPart


@dataclass(frozen=True)
class PastFolder:
    path: Path
    definitions: list[Definition]
    roles: Roles

    def sorted_part(self, part: Part) -> SortedPart:
        """Named as the parsed part is, by its file's content and by how that was read."""
        return SortedPart(self.path / f"{part.path.parent.name}-{part.path.stem}.arrow")

    def sort(self, part: Part) -> None:
        columns = [self.roles.time, self.roles.label, self.roles.weight, self.roles.impressions]
        for definition in self.definitions:
            columns += [*definition.by, definition.of, definition.label, definition.given]
        self.sorted_part(part).write(read_part(part, filter(None, columns)), self.roles, self.definitions)

    def columns(self, part: Part) -> list[pl.Series]:
        """A column of arrays for each definition, to go beside the part's rows."""
        sorted_part = self.sorted_part(part)
        return [pl.Series(definition.column, sorted_part.read_values(definition)) for definition in self.definitions]

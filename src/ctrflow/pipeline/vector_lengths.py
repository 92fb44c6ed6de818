"""The length of each column of vectors, where params.yaml does not give it."""

from contextlib import suppress

from ctrflow.config.project import Project
from ctrflow.config.sections.features import MAX_VECTOR_LENGTH, VectorOptions
from ctrflow.config.settings import Settings
from ctrflow.data.parsed import CLICKS, Input
from ctrflow.data.reader import Reader
from ctrflow.data.schema import Column, FileFormat, Schema
from ctrflow.data.sources import name_in
from ctrflow.data.vectors import usual_length
from ctrflow.errors import DataError
from ctrflow.files import fingerprint, read_json, write_json
from ctrflow.pipeline.pins import Pins


def with_vector_lengths(project: Project, inputs: list[Input]) -> Settings:
    """The project's settings, with each length that they leave open."""
    features = dict(project.settings.features)
    for name, options in features.items():
        if isinstance(options, VectorOptions) and options.length is None:
            features[name] = options.model_copy(update={"length": _length(project, inputs, name)})
    return project.settings.model_copy(update={"features": features})


def _length(project: Project, inputs: list[Input], name: str) -> int:
    """The usual one in the first rows that have the column. Side tables are asked first."""
    data = project.settings.data
    pins = Pins.of_run(project)
    formats = {
        name_in(project, file): FileFormat.of(table) for table in data.side_tables for file in pins.files_of(table.path)
    }
    sources = [(source, formats[source.path]) for source in inputs if source.path in formats]
    sources += [(source, FileFormat.of(data)) for source in inputs if source.role not in ("side", CLICKS)]
    length = next(filter(None, (_length_in(project, pins, source, format, name) for source, format in sources)), None)
    if length is None:
        raise DataError(
            f"No file has a vector in column '{name}'. Check its name, and that its cells are lists of numbers, "
            "such as [0.1, -0.2]."
        )
    if length > MAX_VECTOR_LENGTH:
        raise DataError(
            f"Column '{name}' has vectors of {length:,} numbers, over the limit of {MAX_VECTOR_LENGTH:,}. "
            "Shorten them, as by PCA."
        )
    return length


def _length_in(project: Project, pins: Pins, source: Input, format: FileFormat, name: str) -> int | None:
    """Remembered, so that every stage gets the same, whatever has since happened to the file."""
    note = project.state / "vector-lengths" / f"{fingerprint(source.sha256, name)}.json"
    if note.exists():
        return int(read_json(note))
    blocks = Reader(Schema([Column(name, "vector")], "", format)).blocks(pins.file(source.path), source.path)
    # A file may lack the column. Anything else that is wrong with it is named when it is parsed.
    with suppress(DataError):
        for parse in blocks:
            if length := usual_length(parse().rows[name]):
                write_json(note, length)
                return length
    return None

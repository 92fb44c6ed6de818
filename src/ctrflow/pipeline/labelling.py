"""Label a project's impressions from its click log. Each file of either log is indexed once."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import polars as pl

from ctrflow.clicks.index import FileIndex, Indexer
from ctrflow.clicks.log import JoinedLogs
from ctrflow.config.project import Project
from ctrflow.data.content import content_hash
from ctrflow.data.parsed import CLICKS, Input
from ctrflow.data.reader import Reader
from ctrflow.data.schema import FileFormat, Schema
from ctrflow.data.sources import DataFile, list_files, partition_values
from ctrflow.files import atomic, fingerprint
from ctrflow.pipeline.code_hash import code_hash
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.pins import Pin, Pins


def _write_index(pins: Pins, indexer: Indexer, index: FileIndex) -> None:
    with atomic(index.folder) as draft:
        draft.mkdir()
        indexer.write(pins.file(index.source.path), index.source.path, draft)
        pins.refuse_if_changed(index.source)


def _indexes(project: Project, pins: Pins, indexer: Indexer, sources: list[Input]) -> list[FileIndex]:
    how_read = fingerprint(asdict(indexer), code_hash(Indexer.__module__))
    indexes = []
    for source in sources:
        name = fingerprint(source.sha256, partition_values(Path(source.path)), how_read)
        indexes.append(FileIndex(source, project.parsed / f"keys-{name}"))
    new = {index.folder: index for index in indexes if not index.exists}
    if new:
        list(mapper(project.settings)(partial(_write_index, pins, indexer), new.values()))
    return indexes


def join_logs(project: Project, pins: Pins, impressions: list[Input], clicks: list[Input]) -> JoinedLogs:
    data = project.settings.data
    assert data.clicks
    assert data.time
    of_impressions = Indexer(
        key=data.clicks.key,
        time=data.time,
        time_format=next(column.format for column in Schema.of(project.settings).columns if column.name == data.time),
        format=FileFormat.of(data),
        max_bad_share=data.max_bad_rows,
        cure="Each impression needs its data.clicks.key and its data.time.",
    )
    of_clicks = Indexer(
        key=data.clicks.key,
        time=data.clicks.time,
        time_format=data.clicks.time_format,
        format=FileFormat.of(data.clicks),
        max_bad_share=data.max_bad_rows,
        cure="The click log has settings of its own, such as key, time, time_format and encoding, under data.clicks.",
    )
    return JoinedLogs(
        data, _indexes(project, pins, of_impressions, impressions), _indexes(project, pins, of_clicks, clicks)
    )


def labelled_rows(project: Project, path: DataFile, reader: Reader) -> Iterator[pl.DataFrame]:
    """The settled rows of a file of impressions, labelled by the project's click log as it is now.

    They have the columns of `reader`, and the project's time, weight, key and label.
    """
    settings = project.settings
    data = settings.data
    assert data.clicks

    pins = Pins(project.root)

    def frozen(pattern: str, files: list[DataFile], role: str) -> list[Input]:
        return pins.add(pattern, [Pin(file, content_hash(project, file)) for file in files], role)

    (source,) = frozen(str(path), [path.absolute()], "log")
    clicks = frozen(data.clicks.path, list_files(data.clicks.path, project.root), CLICKS)
    logs = join_logs(project, pins, [source], clicks)
    if logs.has_settled_rows(logs.impressions[0]) and logs.counts.orphans == logs.counts.clicks:
        logs.refuse_if_mismatched()

    columns = {column.name: column for column in reader.schema.columns}
    columns |= {column.name: column for column in Schema.of(settings).columns if column.required}
    # A file to measure on may lack the labels beside the click.
    for column in Schema.of(settings).columns:
        if column.name in data.more_labels:
            columns[column.name] = replace(column, optional=True)
    schema = replace(reader.schema, columns=list(columns.values())).for_impressions(data.clicks.key)
    for parse in Reader(schema, reader.joins).blocks(path, source.path):
        block = parse()
        if not data.max_bad_rows:
            block.refuse_bad_rows()
        if len(rows := logs.labeller.labelled(block.good_rows)):
            yield rows

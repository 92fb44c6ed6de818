"""Run the sentence models on the window's texts that no earlier run has met, and give the bundle what it needs."""

import logging
import shutil
import time
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.config.sections.features import TextOptions
from ctrflow.config.settings import Settings
from ctrflow.data.hashing import column_hashes
from ctrflow.data.parsed import Shard, read_part
from ctrflow.features.counting import Counts
from ctrflow.features.kinds.categorical import Categorical
from ctrflow.features.sentences.embedder import Embedder, add_to_cache, cached_files
from ctrflow.features.sentences.model import SentenceFiles, SentenceModel
from ctrflow.features.sentences.stored import StoredVectors, write_vectors
from ctrflow.files import remove
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.pipeline.sentence_models import fetch_encoder
from ctrflow.progress import progress

logger = logging.getLogger(__name__)

TEXTS_IN_A_TASK = 2000
TEXTS_IN_A_BUNDLE = 50_000
UNUSED_DAYS = 30
_ALL = "texts"


def embed_texts(inputs: RunInputs, folder: Path) -> dict[str, Embedder]:
    """Writes each model's files into the encoder's `folder`. Returns each column's embedder."""
    project = inputs.project
    columns_of: dict[SentenceFiles, list[str]] = {}
    for column, options in inputs.settings.features.items():
        if isinstance(options, TextOptions) and options.encoder:
            columns_of.setdefault(fetch_encoder(project, options.encoder), []).append(column)

    embedders: dict[str, Embedder] = {}
    for cached, columns in columns_of.items():
        counts = Counts(folder / _ALL, [Categorical(name=_ALL, columns=[_ALL], table=_ALL)])
        list(mapper(inputs.settings)(partial(_count_texts, counts, columns), enumerate(inputs.shards)))
        _fill_cache(cached, counts, inputs.settings)
        own = SentenceFiles(folder, cached.id)
        shutil.copyfile(cached.graph, own.graph)
        shutil.copyfile(cached.description, own.description)
        embedder = Embedder(own)
        embedder.use_cache(project.texts)
        commonest = counts.commonest(_ALL, 1, TEXTS_IN_A_BUNDLE)["value"]
        write_vectors(own.known, column_hashes(commonest), embedder.vectors(commonest))
        remove(counts.folder)
        embedders |= dict.fromkeys(columns, embedder)
    _prune(project.texts)
    return embedders


def _count_texts(counts: Counts, columns: list[str], task: tuple[int, Shard]) -> None:
    number, shard = task
    texts = pl.concat([column for part in shard for column in read_part(part, columns)])
    counts.add(number, texts.to_frame(_ALL))


def _fill_cache(files: SentenceFiles, counts: Counts, settings: Settings) -> None:
    stored = StoredVectors(cached_files(files.folder, files.id))
    for totals in counts.totals(_ALL):
        texts = totals["value"]
        found_in, _ = stored.find(column_hashes(texts))
        for file in np.unique(found_in[found_in >= 0]):
            stored.paths[file].touch()
        new = texts.filter(found_in < 0)
        if new.is_empty():
            continue
        logger.info(f"Encoding {len(new):,} new texts; {len(texts) - len(new):,} are known from earlier runs.")
        with progress("Encoding texts", len(new)) as advance:
            for done in mapper(settings)(partial(_embed, files), _tasks(new)):
                advance(done)
    _shared_model.cache_clear()


def _tasks(texts: pl.Series) -> Iterator[list[str]]:
    """Texts of like length go together, since a batch takes only those with equally many tokens."""
    ordered = texts.gather(texts.str.len_bytes().arg_sort())
    for start in range(0, len(ordered), TEXTS_IN_A_TASK):
        yield ordered.slice(start, TEXTS_IN_A_TASK).to_list()


@lru_cache(maxsize=1)
def _shared_model(files: SentenceFiles) -> SentenceModel:
    """One copy for each process, however many tasks it takes."""
    return SentenceModel(files)


def _embed(files: SentenceFiles, texts: list[str]) -> int:
    """Each task leaves a file of its own, so a run that is stopped loses little."""
    add_to_cache(files.folder, files.id, column_hashes(pl.Series(texts)), _shared_model(files).embed(texts))
    return len(texts)


def _prune(cache: Path) -> None:
    """A run touches each file that has one of its texts."""
    for path in cached_files(cache, "*"):
        if time.time() - path.stat().st_mtime > UNUSED_DAYS * 86_400:
            remove(path)

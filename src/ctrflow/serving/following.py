"""Follow the champion, or a bundle's folder, and publish each sound bundle to the workers.

Workers load a private copy. So pruning or overwriting the original can't change an answer, and a worker that
starts while the original is damaged still serves the last sound one.
"""

import logging
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.pointer import resolve, version_of
from ctrflow.files import remove, write_text
from ctrflow.scoring.scorer import Scorer, load
from ctrflow.scoring.staleness import stale_tables
from ctrflow.serving.options import ServerOptions
from ctrflow.serving.score_log import check_loggable
from ctrflow.storage.url import Url

logger = logging.getLogger(__name__)

PUBLICATION = "publication.json"
# A bundle that failed is tried again when its files change, or after this long: the disk may have been full.
RETRY_SECONDS = 30
# Each look at a bucket is a request, which is paid for.
BUCKET_SECONDS = 5


@dataclass(frozen=True)
class Publication:
    """What the workers are to serve."""

    serial: int
    version: int | str
    """The registry's number. A bundle outside a registry has none, and goes by its id."""
    bundle: str
    problem: str | None = None
    """Why a newer bundle is not being served."""

    @classmethod
    def read(cls, runtime: Path) -> "Publication":
        return msgspec.json.decode((runtime / PUBLICATION).read_bytes(), type=cls)

    def folder(self, runtime: Path) -> Path:
        """Holds the copy, and the drift counts that belong to it."""
        return runtime / f"model-{self.serial}"

    def load(self, runtime: Path) -> Scorer:
        scorer = load(self.folder(runtime) / "bundle")
        # This proves that it scores, and spares the first caller the cost of a first call.
        scorer.score([dict.fromkeys(scorer.columns)])
        return scorer


class Follower:
    def __init__(self, options: ServerOptions, runtime: Path) -> None:
        """Publishes the first bundle, or raises why it can't."""
        self._options = options
        self._runtime = runtime
        source = resolve(options.model)
        self._stamp = _stamp(source)
        self._retry_at = math.inf
        self._look_at = 0.0
        self._publish(self._copy(Bundle.open(source), serial=1))

    def poll(self) -> None:
        if time.monotonic() < self._look_at:
            return
        is_in_bucket = isinstance(self._options.model, Url)
        if is_in_bucket:
            self._look_at = time.monotonic() + BUCKET_SECONDS
        try:
            source = resolve(self._options.model)
            stamp = _stamp(source)
        except Exception as error:
            if is_in_bucket:
                self._look_at = time.monotonic() + RETRY_SECONDS  # A damaged bundle is fetched anew each time.
            self._stamp = []
            self._report(error)
            return
        if stamp == self._stamp and time.monotonic() < self._retry_at:
            return
        self._stamp = stamp
        self._retry_at = math.inf
        try:
            self._switch(Bundle.open(source))
        except Exception as error:  # Whatever is wrong with the new bundle, the old one must go on.
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._report(error)

    def _switch(self, bundle: Bundle) -> None:
        old = self.current
        if (bundle.id, _version(bundle)) == (old.bundle, old.version):
            self._publish(replace(old, problem=None))
            return
        self._publish(self._copy(bundle, old.serial + 1))
        logger.info("Now serving version %s.", self.current.version)
        # A worker may be loading the previous copy at this moment.
        needed = (old.folder(self._runtime), self.current.folder(self._runtime))
        for folder in self._runtime.glob("model-*"):
            if folder not in needed:
                remove(folder)

    def _copy(self, bundle: Bundle, serial: int) -> Publication:
        publication = Publication(serial, _version(bundle), bundle.id)
        remove(publication.folder(self._runtime))
        bundle.copy_to(publication.folder(self._runtime) / "bundle")
        scorer = publication.load(self._runtime)
        if self._options.log:
            check_loggable(scorer)
        for caveat in scorer.bundle.manifest.lineage.caveats:
            logger.warning("Version %s: %s", publication.version, caveat)
        if stale := stale_tables(scorer.encoder, scorer.bundle.manifest):
            logger.warning("Version %s: %s", publication.version, stale)
        # The original may have been replaced since it was opened. What counts is what was copied.
        copied = Bundle(bundle.folder, scorer.manifest)
        return Publication(serial, _version(copied), copied.id)

    def _publish(self, publication: Publication) -> None:
        write_text(self._runtime / PUBLICATION, msgspec.json.encode(publication).decode())
        self.current = publication

    def _report(self, error: Exception) -> None:
        if str(error) == self.current.problem:
            return
        logger.warning("Still serving version %s. %s", self.current.version, error)
        try:
            self._publish(replace(self.current, problem=str(error)))
        except OSError:  # The temporary folder is full, so the warning is all that can be given.
            self.current = replace(self.current, problem=str(error))


def _stamp(folder: Path) -> list[tuple[Path, int, int, int]]:
    """Changes whenever one of the folder's files does."""
    paths = [folder, *sorted(folder.glob("*"))]
    found = [(path, path.stat()) for path in paths if path.exists()]
    return [(path, status.st_ino, status.st_size, status.st_ctime_ns) for path, status in found]


def _version(bundle: Bundle) -> int | str:
    return version_of(bundle) or bundle.id

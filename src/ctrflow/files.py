"""Writes that appear whole or not at all, and content hashes."""

import ctypes
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. False where the system or the file system can't."""
    libc = ctypes.CDLL(None)
    here, swap = -100, 2  # AT_FDCWD, and RENAME_EXCHANGE on Linux or RENAME_SWAP on macOS.
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(here, bytes(first), here, bytes(second), swap) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(bytes(first), bytes(second), swap) == 0


def _replace_folder(draft: Path, target: Path) -> None:
    """The old folder is deleted only once the new one has its place."""
    if not _exchange(draft, target):
        old = draft.with_suffix(f".old{PARTIAL}")
        target.rename(old)
        draft.rename(target)
        old.rename(draft)


@contextmanager
def atomic(target: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a path to fill with a file or a folder, and move it to `target` on success.

    With `durable`, the result also outlives a power cut.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield draft
        if durable:
            for path in (*draft.rglob("*"), draft):
                _flush(path)
        if draft.is_dir() and os.path.lexists(target):
            _replace_folder(draft, target)
        else:
            draft.replace(target)
        if durable:
            _flush(target.parent)
    finally:
        remove(draft)


def write_text(path: Path, text: str, durable: bool = False) -> None:
    with atomic(path, durable) as draft:
        draft.write_text(text, encoding="utf-8")


def json_text(value: Any) -> str:
    """NaN and the infinities, which JSON lacks, become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=1)


def write_json(path: Path, value: Any, durable: bool = False) -> None:
    write_text(path, json_text(value) + "\n", durable)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_json_or(path: Path, default: Any) -> Any:
    return read_json(path) if path.exists() else default


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(*values: Any) -> str:
    """A short stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]

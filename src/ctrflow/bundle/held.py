"""A bundle's files, held open, so that they outlive their folder."""

import hashlib
import mmap
import os
import weakref
from pathlib import Path


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class HeldFile:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = _stamp(os.fstat(self._descriptor))

    def content(self) -> bytes | mmap.mmap:
        is_empty = not os.fstat(self._descriptor).st_size
        return b"" if is_empty else mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        offset = 0
        while chunk := os.pread(self._descriptor, 1 << 18, offset):
            digest.update(chunk)
            offset += len(chunk)
        return digest.hexdigest()

    @property
    def is_in_place(self) -> bool:
        """Whether its path still leads to it, as it was."""
        try:
            status = self.path.stat()
        except OSError:
            return False
        return os.path.samestat(status, os.fstat(self._descriptor)) and _stamp(status) == self._stamp

    def still_matches(self, sha256: str) -> bool:
        """False once a program has written into the file itself, as cp does. Quick, unless it was touched."""
        stamp = _stamp(os.fstat(self._descriptor))
        if stamp != self._stamp and self.sha256() != sha256:
            return False
        self._stamp = stamp
        return True

"""Tell the files that an export leaves beside its data from the data."""

import re
from collections.abc import Sequence

MARKER_SUFFIXES = (".done", ".ready")
_HIDDEN = (".", "_", "~$")
_UNFINISHED = (".part", ".tmp", ".inprogress", "._copying_")
_CHECKSUMS = (".crc", ".md5", ".sha1", ".sha256", ".sha512")
_DESCRIPTIONS = (".dvc", ".md", ".metadata", ".avsc", ".schema", ".schema.json", ".sql", "_$folder$")
_WHOLE_NAMES = re.compile(
    r"(readme|license)(\.txt)?|(schema|metadata|manifest)\.json|thumbs\.db|desktop\.ini"
    r"|.*manifest"  # Redshift puts its files' prefix before the word.
    r"|[-0-9a-f]{36}-manifest\.csv"  # Athena
)
# Spark and Flink, Hive and Trino, Snowflake, BigQuery, Redshift.
_PART_NAME = re.compile(r"^part-|^\d{6}_\d+|_\d+_\d+_\d+(\.|$)|(?<!\d)0{6}\d{6}(\.|$)|\d{4}_part_\d\d")


def is_hidden(parts: Sequence[str]) -> bool:
    return any(part.startswith(_HIDDEN) and "=" not in part for part in parts)


def is_companion(parts: Sequence[str]) -> bool:
    """`parts` are a file's folders and name, below the folder that the user gave."""
    if is_hidden(parts):
        return True
    name = parts[-1].lower()
    suffixes = (*MARKER_SUFFIXES, *_UNFINISHED, *_CHECKSUMS, *_DESCRIPTIONS)
    return name.endswith(suffixes) or _WHOLE_NAMES.fullmatch(name) is not None


def is_part(name: str) -> bool:
    """Whether a file is named as one worker's share of an export. Such a share may well be empty."""
    return _PART_NAME.search(name) is not None

"""How a column's ids are written, which tells a new id from an old one that is spelt anew."""

import os
import re
from collections.abc import Iterable

import polars as pl

from ctrflow.features.kinds.base import Feature

LEARNT_FROM = 2000
_ALPHABETS = ("0-9", "a-z", "A-Z", "\u0080-\U0010ffff")
# Shorter numbers are counters, whose next values may have more digits.
_LONG_ID = 8
_ROOM_TO_GROW = 3


def learn_form(known: list[str]) -> str:
    """A regular expression that new ids of the same making will match."""
    prefix = re.sub(r"(?s)\d.*", "", os.path.commonprefix(known))  # noqa: RUF071
    rests = [value.removeprefix(prefix) for value in known]
    characters = "".join(set("".join(rests)))
    alphabet = "".join(letters for letters in _ALPHABETS if re.search(f"[{letters}]", characters))
    alphabet += re.escape("".join(sorted(re.sub(f"[{''.join(_ALPHABETS)}]", "", characters))))
    if not alphabet:
        return "(?s).*"

    lengths = set(map(len, rests))
    longest = max(lengths)
    is_padded = any(re.match(r"0\d", rest) for rest in rests)
    is_counter = bool(re.search(r"\d", characters)) and longest < _LONG_ID and not is_padded
    is_fixed = len(lengths) == 1 and not is_counter
    length = str(longest) if is_fixed else f"1,{longest + _ROOM_TO_GROW}"
    no_padding = r"(?!0\d)" if characters.isdigit() and not is_padded else ""
    return f"{re.escape(prefix)}{no_padding}[{alphabet}]{{{length}}}"


def foreign_share(form: str, values: list[str]) -> float:
    pattern = re.compile(form)
    return sum(pattern.fullmatch(value) is None for value in values) / max(len(values), 1)


def hashed_forms(features: Iterable[Feature], rows: pl.DataFrame) -> dict[str, str]:
    """For the manifest, from some held-out rows. A hashed column has no vocabulary to learn from later."""
    forms = {}
    for feature in features:
        if feature.hashed and (ids := feature.raw_ids(rows)) is not None:
            known = ids.unique(maintain_order=True).head(LEARNT_FROM).to_list()
            if len(known) > 1:
                forms[feature.name] = learn_form(known)
    return forms

"""Column names: match them whatever their letter case and spacing, and tell what they suggest."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from ctrflow.errors import DataError


@lru_cache(maxsize=1 << 14)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def match_names(wanted: list[str], names: Iterable[str], source: str) -> dict[str, str]:
    """Wanted name to the file's own spelling of it. An exact match wins."""
    try:
        return dict(_matches(tuple(wanted), tuple(names)))
    except DataError as error:
        raise DataError(f"{source}: {error}") from None


@lru_cache(maxsize=16)
def _matches(wanted: tuple[str, ...], names: tuple[str, ...]) -> dict[str, str]:
    """Remembered, since a log's files nearly all have the same columns."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(plain_name(name), []).append(name)
    taken = set(wanted)
    found = {}
    for name in wanted:
        alike = spellings.get(plain_name(name), [])
        matches = [other for other in alike if other == name] or [other for other in alike if other not in taken]
        if len(matches) > 1:
            raise DataError(f"{len(matches)} columns are called '{name}'. Rename or remove all but one.")
        if matches:
            found[name] = matches[0]
    return found


_ID_NAME = re.compile(
    r"(^|_)(ids?|uid|uuid|key|code|zip|zipcode|postcode|hash|sku|idx|index|no)$|^id_"
    r"|^(user|item|ad|site|app|movie|campaign|advertiser|publisher|category)(id)?$"
)
_TIME_NAME = re.compile(r"(^|_)(time|timestamp|ts|date|datetime|dt|day|hour|at|epoch)(_m?s)?$")
_PERSON_NAME = re.compile(r"(^|_)(user|uid|visitor|customer|member|viewer|session|cookie|device|ip)(id)?(_|$)")
_POSITION_NAME = re.compile(
    r"((ad|item|display|list|feed|banner|result|page|slot|impression|shown|served|rec)_?)?"
    r"(position|pos|posn|rank|slot)(_(index|idx|number|num|no))?"
)
_TEXT_NAME = re.compile(
    r"(^|_)(text|title|headline|heading|subject|caption|description|desc|summary|abstract|snippet|body|content|copy"
    r"|message|comment|review|query|search_terms?)(_|$)"
)
_CLICKS_NAME = re.compile(r"((n|num|total|sum|link|ad)_)?(clicks?|clks?|clicked|label)(_(count|cnt|sum|total))?")
_IMPRESSIONS_NAME = re.compile(
    r"((n|num|total|sum|ad)_)?(impressions?|imprs?|imps?|views?|shows?|shown|displays?|exposures?|pv)"
    r"(_(count|cnt|sum|total))?|count|trials|n"
)
_USER_NAME = re.compile(r"(user|member|customer|visitor|viewer|cookie|device|account)[_.]?(id|key|hash)?|uid|u_id")
_ITEM_NAME = re.compile(
    r"(item|ad|adgroup|creative|banner|video|movie|film|product|article|news|song|track|offer)[_.]?(id|key|hash)?|sku|aid"
)


def _words(name: str) -> str:
    """userId, "User ID" and user.id -> user_id"""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()


def has_id_name(name: str) -> bool:
    return _ID_NAME.search(_words(name)) is not None


def has_time_name(name: str) -> bool:
    return _TIME_NAME.search(_words(name)) is not None


def has_text_name(name: str) -> bool:
    return _TEXT_NAME.search(_words(name)) is not None


def has_position_name(name: str) -> bool:
    return _POSITION_NAME.fullmatch(_words(name)) is not None


def has_clicks_name(name: str) -> bool:
    return _CLICKS_NAME.fullmatch(_words(name)) is not None


def has_impressions_name(name: str) -> bool:
    return _IMPRESSIONS_NAME.fullmatch(_words(name)) is not None


def has_user_name(name: str) -> bool:
    return _USER_NAME.fullmatch(plain_name(name)) is not None


def has_item_name(name: str) -> bool:
    return _ITEM_NAME.fullmatch(plain_name(name)) is not None


def has_person_name(name: str) -> bool:
    return _PERSON_NAME.search(_words(name)) is not None

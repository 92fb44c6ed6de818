"""One class for each kind of feature.

`KINDS` is in the order of the fields: numbers first, crosses last. Kinds with no field may stand anywhere.
"""

from typing import Any

from ctrflow.features.kinds.base import Feature
from ctrflow.features.kinds.calendar import Hour, Weekday
from ctrflow.features.kinds.categorical import Categorical
from ctrflow.features.kinds.cross import Cross
from ctrflow.features.kinds.history import History
from ctrflow.features.kinds.multi import Multi
from ctrflow.features.kinds.number_id import NumberId
from ctrflow.features.kinds.numeric import Numeric
from ctrflow.features.kinds.position import Position
from ctrflow.features.kinds.rate import Rate
from ctrflow.features.kinds.text import Sentence, Words
from ctrflow.features.kinds.vector import Vector

KINDS: list[type[Feature]] = [
    Numeric,
    Rate,
    Categorical,
    NumberId,
    Hour,
    Weekday,
    Vector,
    Sentence,
    Multi,
    History,
    Words,
    Cross,
    Position,
]


def feature_from_json(saved: dict[str, Any]) -> Feature:
    kind = next(kind for kind in KINDS if kind.kind == saved["kind"])
    return kind.from_json(saved)

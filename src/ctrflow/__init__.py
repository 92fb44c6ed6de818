"""Raw click logs to a gated DeepFM model that onnxruntime scores."""

import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctrflow.errors import CtrflowError, DataError, RejectedError, UsageError
from ctrflow.machine import give_numba_a_cache

if TYPE_CHECKING:
    from ctrflow.estimator import CTRClassifier
    from ctrflow.scoring.scorer import Scorer, load

__version__ = "0.1.0"
__all__ = ["CTRClassifier", "CtrflowError", "DataError", "RejectedError", "Scorer", "UsageError", "load"]

# The libraries read these when they are imported, and child processes inherit them.
for _name, _value in {
    "ORT_DISABLE_TELEMETRY": "1",
    "DVC_NO_ANALYTICS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
}.items():
    os.environ.setdefault(_name, _value)

with suppress(OSError):  # A host that only scores may have nowhere to write, and needs no Numba.
    give_numba_a_cache(Path(__file__).parent)

_HOMES = {
    "CTRClassifier": "ctrflow.estimator",
    "Scorer": "ctrflow.scoring.scorer",
    "load": "ctrflow.scoring.scorer",
}


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `ctrflow --help` does not wait for it."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name]), name)

"""Settings for the layouts of well-known public sets."""

from typing import Any

from ctrflow.errors import DataError
from ctrflow.storage.location import Location

_AVAZU = (
    "C1 banner_pos site_id site_domain site_category app_id app_domain app_category device_id device_ip "
    "device_model device_type device_conn_type C14 C15 C16 C17 C18 C19 C20 C21"
)


def _all(kind: str, names: list[str]) -> dict[str, Any]:
    return {name: {"kind": kind} for name in names}


def criteo(path: Location) -> dict[str, Any]:
    features = _all("numeric", [f"I{i}" for i in range(1, 14)])
    features |= _all("categorical", [f"C{i}" for i in range(1, 27)])
    return {"data": {"label": "label", "columns": ["label", *features], "separator": "\t"}, "features": features}


def avazu(path: Location) -> dict[str, Any]:
    features = {"id": {"kind": "ignore"}, "hour": {"kind": "time"}, **_all("categorical", _AVAZU.split())}
    return {
        "data": {"label": "click", "time": "hour", "time_format": "YYMMDDHH", "separator": ","},
        "features": features,
    }


def movielens(path: Location) -> dict[str, Any]:
    folder = path if path.is_dir() else path.parent
    if absent := [name for name in ("u.data", "u.user", "u.item", "u.genre") if not (folder / name).is_file()]:
        raise DataError(f"{folder} lacks {', '.join(absent)}. Give the folder of MovieLens-100k as --data.")
    genres = [line.split("|")[0] for line in (folder / "u.genre").read_text("latin-1").splitlines() if line]
    user = ["age", "gender", "occupation", "zip_code"]
    item = ["title", "release_date", "video_date", "url", *genres]
    piped = {"separator": "|", "encoding": "latin-1", "quoted": False}
    return {
        "data": {
            "path": str(folder / "u.data"),
            "columns": ["user_id", "item_id", "rating", "timestamp"],
            "separator": "\t",
            "label": "rating",
            "threshold": 4,
            "side_tables": [
                {"path": str(folder / "u.user"), "key": "user_id", "columns": ["user_id", *user], **piped},
                {"path": str(folder / "u.item"), "key": "item_id", "columns": ["item_id", *item], **piped},
            ],
        },
        "features": _all("categorical", ["user_id", "item_id", *user, "release_date", *genres]),
    }


PRESETS = {"criteo": criteo, "avazu": avazu, "movielens": movielens}

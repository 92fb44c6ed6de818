"""Choose the parent of a warm start, and copy it to where DVC versions it."""

import logging
import shutil
from pathlib import Path
from typing import Any

from ctrflow.bundle.contents import Lineage
from ctrflow.config.project import Project
from ctrflow.features.encoder import DESCRIPTION, VOCABULARY
from ctrflow.files import atomic, fingerprint, read_json, write_json
from ctrflow.registry.changes import Choices, current_choices, differences, inherited
from ctrflow.registry.store import Registry

logger = logging.getLogger(__name__)


def _obstacle(lineage: Lineage, champion: Choices | None, wanted: Choices) -> str | None:
    """Why training can't go on from the champion, if it can't."""
    if not lineage.splitter.cuts:
        return "the champion has no split by time"
    if champion is None:
        return "the champion's params.yaml can't be read"
    if changed := differences(wanted, inherited(champion)):
        return f"it differs from the champion in {', '.join(changed)}"
    return None


def _copy_champion(project: Project, wanted: Choices, folder: Path) -> dict[str, Any]:
    """Returns what the pin says of the parent: nothing, if the run starts afresh."""
    registry = Registry(project.registry)
    if not registry.champion:
        return {}
    bundle = registry.bundle(registry.champion)
    lineage = bundle.manifest.lineage
    if obstacle := _obstacle(lineage, registry.choices(registry.champion), wanted):
        logger.info("This run starts afresh, because %s.", obstacle)
        return {}
    shutil.copytree(registry.path(registry.champion) / project.weights.name, folder, dirs_exist_ok=True)
    for name in (DESCRIPTION, VOCABULARY):
        shutil.copyfile(bundle.folder / name, folder / name)
    return {"id": bundle.id, "trained_until": lineage.splitter.cuts[1]}


def pin_parent(project: Project, data: object) -> None:
    """The pin moves only when `data` or the inherited settings do, so that a promotion causes no retraining."""
    warm = project.settings.encode.warm_start
    wanted = inherited(current_choices(project))
    if project.as_of():
        data = [data, project.as_of()]
    pin = {"for": fingerprint(data, wanted) if warm else None}
    if project.pin.exists() and read_json(project.pin)["for"] == pin["for"]:
        return
    with atomic(project.parent) as draft:
        draft.mkdir()
        if warm:
            pin |= _copy_champion(project, wanted, draft)
        write_json(draft / project.pin.name, pin)

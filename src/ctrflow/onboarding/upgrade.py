"""Bring an older project's own files up to this release, and keep the user's edits.

released/ holds the templates as each release wrote them. What changed between those and today's is merged into
the user's copy, so a change to a template needs no code here. At each release, copy its templates there.
"""

import logging
from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAMLError

from ctrflow.config.loading import fields_of, yaml_editor, yaml_text
from ctrflow.config.project import Project
from ctrflow.config.settings import Settings
from ctrflow.config.templates import TEMPLATES, template_root
from ctrflow.errors import UsageError
from ctrflow.files import fingerprint, write_text
from ctrflow.locks import locked
from ctrflow.pipeline.upstream import link_upstream
from ctrflow.registry.commands import attempt
from ctrflow.registry.store import Registry

RELEASED = Path(__file__).with_name("released")
CONFLICTS = ".upgrade"

logger = logging.getLogger(__name__)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _released(name: str) -> list[str]:
    """A template as each release had it. They end in .txt, so that DVC and Git take none for their own."""
    stored = f"{Path(name).name.removeprefix('.')}.txt"
    return [_read(path) for path in sorted(RELEASED.glob(f"*/{stored}"))]


def _nearest(text: str, templates: Iterable[str]) -> str:
    """The template that `text` was made from. Of equals, the first."""

    def words(of: str) -> list[str]:
        return of.split()  # Indentation is no evidence, since DVC's commands change it.

    return max(templates, key=lambda template: SequenceMatcher(None, words(template), words(text), False).ratio())


def _merge_lines(theirs: str, old: str, new: str) -> tuple[str, bool]:
    """-> the merged text, and whether it is free of conflicts"""
    sides = {"yours": theirs, "released": old, "new": new}
    with TemporaryDirectory() as folder:
        for name, text in sides.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        done = attempt(Path(folder), "git", "merge-file", *sides)
        return _read(Path(folder, "yours")), done.returncode == 0


def _merge(name: str, theirs: str, old: str, new: str) -> tuple[str, bool]:
    if name == ".gitignore":
        known = {*old.splitlines(), *theirs.splitlines()}
        added = [line for line in new.splitlines() if line not in known]
        return "\n".join([*theirs.splitlines(), *added, ""]), True
    merged, is_clean = _merge_lines(theirs, old, new)
    if is_clean or not name.endswith(".yaml"):
        return merged, is_clean
    # `dvc stage add` lays the whole file out anew, so the three are given one layout.
    try:
        return _merge_lines(*(yaml_text(yaml_editor().load(text)) for text in (theirs, old, new)))
    except YAMLError:
        return merged, False


def _upgrade_file(project: Project, name: str, templates: Path) -> bool:
    """Returns False on a conflict. The user's file is then left as it is."""
    path = project.root / name
    conflicts = path.with_name(path.name + CONFLICTS)
    new = _read(templates / name)
    released = _released(name)
    if not path.exists():
        # A file that an earlier release wrote too is missing because the user deleted it.
        if not released:
            write_text(path, new)
            logger.info("Added %s.", name)
        return True
    theirs = _read(path)
    old = _nearest(theirs, [new, *released])
    if old == new:
        return True
    merged, is_clean = _merge(name, theirs, old, new)
    if not is_clean:
        offered = project.state / "upgrade" / fingerprint(name, new)
        if not offered.exists():
            write_text(conflicts, merged)
            write_text(offered, name)
        # Once that file is gone the user has settled it, even if they kept their own lines.
        return not conflicts.exists()
    if merged != theirs:
        write_text(path, merged)
        logger.info("Updated %s.", name)
    return True


def _add_new_settings(project: Project) -> None:
    """Spell out the defaults that params.yaml lacks: DVC refuses a missing section, and can't `-S` a missing key."""
    document = yaml_editor().load(project.params)
    values = project.settings.model_dump(mode="json", by_alias=True)
    added = []
    for name, field in fields_of(Settings).items():
        if name not in document:
            document[name] = values[name]
            added.append(name)
        elif name != "features" and isinstance(values[name], dict):
            section = document[name]
            for key, setting in fields_of(field.annotation).items():
                if key not in section:
                    # At the top, since the comment above the next section hangs on this one's last key.
                    comment = None if section.fa.flow_style() else setting.description
                    section.insert(0, key, values[name][key], comment)
                    added.append(f"{name}.{key}")
    if added:
        write_text(project.params, yaml_text(document))
        logger.info("Added to params.yaml, with their defaults: %s.", ", ".join(added))


def upgrade(project: Project, templates: Path | None = None) -> None:
    _ = project.settings  # Nothing is changed outside a project, or in one with wrong settings.
    with locked(project.state / "run.lock"):
        names = (*TEMPLATES, ".gitignore")
        conflicting = [name for name in names if not _upgrade_file(project, name, templates or template_root())]
        _add_new_settings(project)
        link_upstream(project)
        registry = Registry(project.registry)
        if registry.versions:
            with registry.changing():
                pass  # Writing the record hands it to Git, and its versions to DVC.
    if conflicting:
        raise UsageError(
            "\n".join(
                f"You and this release changed the same lines of {name}, so it is left as it is. "
                f"{name}{CONFLICTS} has both changes: settle the marked lines there, and move it over {name}."
                for name in conflicting
            )
        )

"""Start a learner from a trained parent."""

from itertools import zip_longest

import torch

from ctrflow.errors import UsageError
from ctrflow.layout import UNKNOWN, Layout
from ctrflow.more_labels import MoreLabels
from ctrflow.training.learner import Learner
from ctrflow.training.trained import Trained


def _difference(new: Layout, old: Layout) -> str | None:
    """A network's inputs follow the fields' order, and a model may use them in any way, so that order must hold."""
    for field, before in zip_longest(new.fields, old.fields):
        if field is None or before is None:
            return f"it has {len(old.fields)} fields, and this run has {len(new.fields)}"
        if field.name != before.name:
            return f"it has the field '{before.name}' where this run has '{field.name}'"
        is_other = (field.kind, field.query, field.projected) != (before.kind, before.query, before.projected)
        if is_other or field.size < before.size:
            return f"its field '{field.name}' was encoded in another way"
    if new.has_position != old.has_position:
        return "only one of the two has a position"
    if new.dense != old.dense:
        return f"it has {old.dense} dense inputs, and this run has {new.dense}"
    return None


def _refusal(reason: str) -> UsageError:
    return UsageError(f"This run can't go on from the champion: {reason}. Set encode.warm_start to false for one run.")


def refuse_other_labels(more_labels: MoreLabels, parent: Trained) -> None:
    if [(new.name, new.given) for new in more_labels] != [(old.name, old.given) for old in parent.more_labels]:
        raise _refusal("it has other data.more_labels, or has them in another order")


def inherit_table(learner: Learner, parent: Trained) -> None:
    """Known values keep their rows, and a new one starts as its field's "unknown"."""
    spec, old_spec = learner.spec, parent.network.spec
    if reason := _difference(spec.layout, parent.layout):
        raise _refusal(reason)
    if (spec.labels, spec.dim) != (old_spec.labels, old_spec.dim):
        raise _refusal("its table has another width")
    for new, old in zip(spec.layout.fields, parent.layout.fields, strict=True):
        rows = torch.from_numpy(parent.table[old.start : old.start + old.size])
        learner.table[new.start : new.start + old.size] = rows
        learner.weights[new.start + old.size : new.start + new.size] = rows[UNKNOWN, : spec.width]
    learner.average_table.copy_(learner.weights)


def inherit_network(learner: Learner, parent: Trained, whole: bool) -> None:
    """All of the network and Adam's state, or only the parts that two different models both have."""
    try:
        for network in (learner.network, learner.average_network):
            network.load_state_dict(parent.network.state_dict(), strict=whole)
    except RuntimeError:
        raise _refusal("its network has other layers") from None
    if whole:
        learner.optimizer.load_moments(parent.moments)

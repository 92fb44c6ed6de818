"""The labels beside the click: how each is read and learnt, and what it must reach."""

from typing import Annotated

from pydantic import BeforeValidator

from ctrflow.config.sections.base import Auto, Name, Positive, Section, Share, setting


class LabelOptions(Section):
    given: Name | None = setting(None, "A label that must come first: click, or one listed before this.")
    positive: Name | list[Name] | None = setting(None, "As `data.positive`.")
    threshold: float | None = setting(None, "As `data.threshold`.")
    loss_weight: Positive | Auto = setting("auto", "Its weight in the loss; the click's is 1. auto favours a rare one.")


# In YAML, `like:` with nothing after it is null.
AnyLabelOptions = Annotated[LabelOptions, BeforeValidator(lambda options: {} if options is None else options)]


class LabelGate(Section):
    min_auc: Share | None = setting(None, "null takes the click's.")
    max_logloss: Positive | None = setting(None, "null sets no limit.")
    max_normalized_entropy: Positive | None = setting(None, "null takes the click's.")
    max_calibration_error: Positive | None = setting(None, "null takes the click's.")
    significant: bool | None = setting(None, "null takes the click's.")

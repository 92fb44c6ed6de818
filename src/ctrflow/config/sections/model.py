"""The network, its training and its export."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from ctrflow.config.sections.base import Auto, Count, Dropout, NonNegative, Positive, Section, Share, setting
from ctrflow.errors import suggest

MODELS_FOLDER = Path(__file__).parents[2] / "models"


def built_in_models() -> list[str]:
    """By their files' names, so that reading the settings does not import torch."""
    return sorted({path.stem for path in MODELS_FOLDER.glob("[a-z]*.py")} - {"base", "layers"})


def _known_model(name: str) -> str:
    known = built_in_models()
    if name not in known and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError(
            f"there is no model '{name}'.{suggest(name.lower(), known)} "
            f"Give one of {', '.join(known)}, or module:Class for one in the project's src/"
        )
    return name


ModelName = Annotated[str, AfterValidator(_known_model)]


class Model(Section):
    name: ModelName = setting("deepfm", "A built-in model, or module:Class from the project's src/.")
    embedding_dim: Annotated[int, Field(ge=1, le=256)] = setting(10, "Length k of each vector.")
    hidden: Annotated[list[Count], Field(min_length=1)] = setting([256, 128], "Width of each MLP layer.")
    activation: Literal["relu", "tanh", "sigmoid"] = setting("relu", "Activation of the MLP.")
    dropout: Dropout | Auto = setting("auto", "Share of the MLP's units dropped in training.")
    batch_norm: bool | Auto = setting("auto", "Batch norm after each MLP layer.")
    towers: bool | Auto = setting("auto", "A small MLP for data.more_labels. auto: unless there are rates.")
    options: dict[str, JsonValue] = setting({}, "Settings that only this model has.")


class Train(Section):
    batch_size: Annotated[int, Field(ge=2)] | Auto = setting("auto", "Rows in a step.")
    max_epochs: Count | Auto = setting("auto", "Most passes over the training rows.")
    patience: Positive | Auto = setting("auto", "Stop after this many epochs with no better validation logloss.")
    learning_rate: Positive | Auto = setting("auto", "Adam's rate, for all but the table.")
    table_learning_rate: Positive | Auto = setting("auto", "Size of a table row's step.")
    table_decay: NonNegative | Auto = setting("auto", "Every row shrinks by exp(-table_decay) an epoch.")
    cooldown: Share | Auto = setting("auto", "The last share of max_epochs, in which the rates fall to zero.")
    averaging: Share | Auto = setting("auto", "About how much of the run so far the kept weights average.")
    search_trials: Count | Auto = setting("auto", "Most trials that choose the auto settings; 1 uses the rules alone.")
    distill: bool = setting(True, "Distil the search's good trials into one network, and ship that.")
    refit: bool | Auto = setting("auto", "The model that ships also learns the held-out rows. auto: if split by time.")
    calibrate: bool = setting(True, "Rescale the logit where the validation rows show a need.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = setting(0, "Seed of the weights, the shuffle and dropout.")
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto uses CUDA where there is one.")
    precision: Literal["auto", "bfloat16", "float32"] = setting("auto", "auto uses bfloat16 where it is native.")
    checkpoint_seconds: NonNegative = setting(60.0, "Least time between checkpoints.")


class Export(Section):
    precision: Literal["auto", "float32"] = setting("auto", "auto ships int8 linear layers if they score the same.")

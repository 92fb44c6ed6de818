"""Which model to build, with which settings, and how its class is found."""

import sys
from dataclasses import dataclass, field, fields
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from ctrflow.embeddings.store import TableSpec
from ctrflow.errors import UsageError, suggest
from ctrflow.layout import Layout
from ctrflow.models import CTRModel, ModelSettings


def find_models_in(folder: Path) -> None:
    """Let `module:Class` name a module of this folder."""
    if folder.is_dir() and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
        invalidate_caches()


def model_class(name: str) -> type[CTRModel]:
    """A built-in model is the one that its file in `ctrflow.models` defines. A user's is named `module:Class`."""
    module_name, _, class_name = name.partition(":")
    if not class_name:
        module_name = f"ctrflow.models.{name}"
    try:
        module = import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise UsageError(f"model.name is {name}, but there is no src/{module_name.replace('.', '/')}.py.") from None
        raise UsageError(f"model.name: importing {module_name} failed with {type(error).__name__}: {error}") from error
    models = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, CTRModel) and value is not CTRModel
    }
    if not class_name:
        return next(model for model in models.values() if model.__module__ == module_name)
    if class_name not in models:
        raise UsageError(
            f"model.name: {module_name} has no class {class_name} that derives from ctrflow.models.CTRModel."
            + suggest(class_name, models)
        )
    return models[class_name]


@dataclass(frozen=True)
class Architecture:
    """The `model` section of params.yaml, with `auto` resolved."""

    name: str = "deepfm"
    embedding_dim: int = 10
    hidden: tuple[int, ...] = (256, 128)
    activation: str = "relu"
    dropout: float = 0.0
    batch_norm: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    towers: bool = True

    @property
    def model_class(self) -> type[CTRModel]:
        return model_class(self.name)

    @property
    def is_built_in(self) -> bool:
        return ":" not in self.name

    @property
    def vector_dim(self) -> int:
        return self.embedding_dim * self.model_class.vectors_per_field

    def settings(self) -> ModelSettings:
        """The model's own typed settings."""
        shared = {setting.name: getattr(self, setting.name) for setting in fields(ModelSettings)}
        if not self.options:
            return self.model_class.Settings(**shared)
        from ctrflow.config.options import with_options  # Most models are trained with no need of pydantic.

        return with_options(self.model_class.Settings, shared, self.options, self.name)

    def table_spec(self, layout: Layout, labels: int = 1) -> TableSpec:
        model = self.model_class
        unpooled = [
            field.name for field in layout.of_kind("multi") if model.reads_sequences or (field.query and model.is_deep)
        ]
        return TableSpec(layout, self.vector_dim, labels, tuple(unpooled))

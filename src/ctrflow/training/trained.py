"""A trained model, and its folder of weights."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ctrflow.embeddings.store import Store
from ctrflow.embeddings.torch_store import TorchStore
from ctrflow.errors import UsageError
from ctrflow.evaluation.by_label import Calibration, calibrated
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.files import file_hash, fingerprint, read_json, write_json
from ctrflow.layout import Array, Examples, Layout
from ctrflow.more_labels import MoreLabels, chained, more_labels_from_json
from ctrflow.training.architecture import Architecture
from ctrflow.training.network import Network
from ctrflow.training.prediction import fastest_store, predict
from ctrflow.training.recipe import Recipe

FORMAT_VERSION = 2
TABLE = "table.npy"
DENSE = "dense.safetensors"
DESCRIPTION = "model.json"
REFITTED = "refitted"
"""A folder like this one and within it, of the weights that ship after a refit."""


def weights_hash(folder: Path) -> str:
    return fingerprint([file_hash(folder / name) for name in (TABLE, DENSE, DESCRIPTION)])


def _from_format_1(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 had the MLP beside the bias, a bias with no axis for labels, and other names for Adam's moments."""
    migrated = {}
    for name, tensor in tensors.items():
        if name in ("network/bias", "adam/bias.mean", "adam/bias.square"):
            tensor = tensor.reshape(1)
        if name.startswith("adam/"):
            name = name.replace(".mean", ".exp_avg").replace(".square", ".exp_avg_sq")
        migrated[name.replace("/mlp.", "/model.mlp.")] = tensor
    return migrated


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


@dataclass
class Trained:
    layout: Layout
    architecture: Architecture
    recipe: Recipe
    table: Array
    network: Network
    moments: dict[str, Tensor] = field(default_factory=dict)
    scale: float = 1.0
    shift: float = 0.0
    """With `scale`, what calibration and the correction for sampling do to the click's logit."""
    more_labels: MoreLabels = ()
    more_calibrations: Sequence[Calibration] = ()
    """The same for each of `more_labels`."""

    @property
    def calibrations(self) -> list[Calibration]:
        return [(self.scale, self.shift), *self.more_calibrations]

    def with_calibrations(self, calibrations: Sequence[Calibration]) -> "Trained":
        (scale, shift), *more = calibrations
        return replace(self, scale=scale, shift=shift, more_calibrations=more)

    def shifted(self, shifts: Iterable[float]) -> "Trained":
        """With these added to the heads' calibrated logits."""
        pairs = zip(self.calibrations, shifts, strict=True)
        return self.with_calibrations([(scale, shift + float(more)) for (scale, shift), more in pairs])

    def all_logits(self, examples: Examples, store: Store | None = None) -> Array:
        """(rows, labels), calibrated. That of a label with a `given` is conditional."""
        store = store or fastest_store(self.network.spec, "cpu")
        logits = predict(store, torch.from_numpy(self.table), self.network, examples)
        return calibrated(logits, self.calibrations)

    def probabilities(self, examples: Examples) -> Array:
        """(rows, labels)"""
        return chained(sigmoid(self.all_logits(examples)), self.more_labels)

    def logits(self, examples: Examples) -> Array:
        """(rows,): the click's"""
        return self.all_logits(examples)[:, 0]

    def reference_logits(self, examples: Examples) -> Array:
        """The same through torch operators alone."""
        return self.all_logits(examples, TorchStore(self.network.spec))[:, 0]

    def save(self, folder: Path) -> None:
        from safetensors.torch import save  # Training alone needs only torch and NumPy.

        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / TABLE, self.table)
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"adam/{name}": tensor for name, tensor in self.moments.items()}
        # Copies, because safetensors refuses the shared memory of tied weights.
        (folder / DENSE).write_bytes(save({name: tensor.contiguous().clone() for name, tensor in tensors.items()}))
        description = {
            "format_version": FORMAT_VERSION,
            "architecture": asdict(self.architecture),
            "recipe": asdict(self.recipe),
            "scale": self.scale,
            "shift": self.shift,
            "more_labels": [asdict(label) for label in self.more_labels],
            "more_calibrations": self.more_calibrations,
        }
        write_json(folder / DESCRIPTION, description)

    @classmethod
    def load(cls, folder: Path, layout: Layout) -> "Trained":
        from safetensors.torch import load_file

        saved = read_json(folder / DESCRIPTION)
        if saved["format_version"] > FORMAT_VERSION:
            raise UsageError(f"The weights in {folder} are of a newer format than this release's. Upgrade ctrflow.")
        tensors = load_file(folder / DENSE)
        if saved["format_version"] == 1:
            tensors = _from_format_1(tensors)
        architecture = Architecture(**saved["architecture"] | {"hidden": tuple(saved["architecture"]["hidden"])})
        network = Network(layout, architecture, labels=len(tensors["network/bias"])).eval()
        try:
            network.load_state_dict(_under("network/", tensors))
        except RuntimeError as error:
            raise UsageError(
                f"The weights in {folder} do not fit {architecture.name} as it is now. Train it again with "
                f"`dvc repro`, and with encode.warm_start off for that run.\n{error}"
            ) from None
        table = np.asarray(np.load(folder / TABLE, mmap_mode="c"))
        return cls(
            layout,
            architecture,
            Recipe(**saved["recipe"]),
            table,
            network,
            moments=_under("adam/", tensors),
            scale=saved["scale"],
            shift=saved["shift"],
            more_labels=more_labels_from_json(saved.get("more_labels", [])),
            more_calibrations=[(scale, shift) for scale, shift in saved.get("more_calibrations", [])],
        )

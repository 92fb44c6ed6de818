"""A trained model, and its folder of weights."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ctrflow.files import file_hash, fingerprint, read_json, write_json
from ctrflow.layout import Array, Examples, Layout
from ctrflow.models.architecture import Architecture
from ctrflow.models.network import Network
from ctrflow.training.learner import pooled_blocks, predict
from ctrflow.training.recipe import Recipe
from ctrflow.training.table import KernelTable, TorchTable

FORMAT_VERSION = 1
TABLE, DENSE, DESCRIPTION = "table.npy", "dense.safetensors", "model.json"


def weights_hash(folder: Path) -> str:
    return fingerprint([file_hash(folder / name) for name in (TABLE, DENSE, DESCRIPTION)])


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
    """With `scale`, what calibration and the correction for sampling do to the logit."""

    def logits(self, examples: Examples) -> Array:
        ops = KernelTable(self.layout, self.architecture)
        return self.scale * predict(ops, torch.from_numpy(self.table), self.network, examples) + self.shift

    def reference_logits(self, examples: Examples) -> Array:
        """The same through torch operators alone."""
        ops = TorchTable(self.layout, self.architecture)
        return self.scale * predict(ops, torch.from_numpy(self.table), self.network, examples) + self.shift

    @torch.no_grad()
    def deep_input(self, examples: Examples) -> Tensor:
        blocks = pooled_blocks(
            TorchTable(self.layout, self.architecture), torch.from_numpy(self.table), self.network, examples
        )
        return torch.cat([self.network.deep_input(vectors) for vectors, _ in blocks])

    def save(self, folder: Path) -> None:
        from safetensors.torch import save  # Training alone needs only torch and NumPy.

        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / TABLE, self.table)
        groups = {"network": self.network.state_dict(), "adam": self.moments}
        (folder / DENSE).write_bytes(
            save({f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()})
        )
        settings = {"architecture": asdict(self.architecture), "recipe": asdict(self.recipe)}
        write_json(
            folder / DESCRIPTION,
            {"format_version": FORMAT_VERSION, **settings, "scale": self.scale, "shift": self.shift},
        )

    @classmethod
    def load(cls, folder: Path, layout: Layout) -> "Trained":
        from safetensors.torch import load_file

        saved, dense = read_json(folder / DESCRIPTION), load_file(folder / DENSE)
        architecture = Architecture(**saved["architecture"] | {"hidden": tuple(saved["architecture"]["hidden"])})

        def group(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in dense.items() if name.startswith(prefix)}

        network = Network(layout, architecture).eval()
        network.load_state_dict(group("network/"))
        table = np.asarray(np.load(folder / TABLE, mmap_mode="c"))
        return cls(
            layout,
            architecture,
            Recipe(**saved["recipe"]),
            table,
            network,
            group("adam/"),
            saved["scale"],
            saved["shift"],
        )

"""Train torch-rechub's DIN for one epoch on a project's encoded rows, and print its rows a second.

Run it with the peers' Python: din_peer.py PROJECT. The history is the last field, of the vectors of `ad`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DIN
from torch_rechub.trainers import CTRTrainer

BATCH = 4096
DIM = 10


def main():
    encoded = Path(sys.argv[1]) / "build/encoded"
    *singles, history = json.loads((encoded / "encoder.json").read_text())["features"]
    ids = torch.from_numpy(np.load(encoded / "train/ids.npy")).long()
    labels = torch.from_numpy(np.load(encoded / "train/labels.npy")).float()
    columns, fields, starts, start = {}, {}, {}, 0
    for slot, feature in enumerate(singles):
        name = feature["name"]
        columns[name] = ids[:, slot] - start
        fields[name] = SparseFeature(name, feature["size"], DIM)
        starts[name] = start
        start += feature["size"]
    columns["history"] = ids[:, len(singles) :] - starts["ad"]
    target = fields.pop("ad")
    sequence = SequenceFeature("history", history["size"], DIM, pooling="concat", shared_with="ad")
    model = DIN(list(fields.values()), [sequence], [target], {"dims": [256, 128]}, {"dims": [36]})
    batches = [
        ({name: column[at : at + BATCH].contiguous() for name, column in columns.items()}, labels[at : at + BATCH])
        for at in range(0, len(labels) - BATCH, BATCH)
    ]
    trainer = CTRTrainer(model, optimizer_params={"lr": 1e-3}, model_path=tempfile.gettempdir())
    started = time.perf_counter()
    trainer.train_one_epoch(batches)
    print(f"\n{len(batches) * BATCH / (time.perf_counter() - started):.0f}")


if __name__ == "__main__":
    main()

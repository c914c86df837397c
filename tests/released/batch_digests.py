"""A callback that records a digest of each training batch."""

import json
from pathlib import Path

import torch
from lightning import Callback


def compute_digest(tensor):
    """Return a position-weighted mean. Unlike a hash, it tolerates another CPU's rounding in an augmentation."""
    values = tensor.flatten().double()
    return float((values * (torch.arange(len(values)) * 37 % 101 + 1)).mean())


class RecordBatchDigests(Callback):
    """Writes digests.json, which maps "step/batch/field" to that tensor's digest."""

    def __init__(self):
        self.digests = {}

    def on_train_batch_start(self, trainer, _model, batches, _index):
        for index, batch in enumerate(batches):
            for name, tensor in batch._asdict().items():
                self.digests[f"{trainer.global_step}/{index}/{name}"] = compute_digest(tensor)
        Path("digests.json").write_text(json.dumps(self.digests))

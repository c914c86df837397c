import os
import pickle

import torch

from datamodules import AnimalFaces, CelebA, MakeupTransfer
from datamodules.loader import StepDataset


def test_step_dataset_partitions_a_batch_across_ranks_after_pickling(synthetic_root):
    for data in (
        CelebA(synthetic_root / "celeba", image_size=16),
        AnimalFaces(synthetic_root / "animal_faces", shots=2, image_size=16),
        MakeupTransfer(synthetic_root / "mt", flip=True, image_size=16),
    ):
        (expected,) = StepDataset(data.splits["train"], seed=1, batch_size=6)[11]
        data.setup("prepare")  # from here on, samples come from the cache
        split = pickle.loads(pickle.dumps(data.splits["train"]))  # as a spawned worker receives it
        rank_batches = [StepDataset(split, seed=1, batch_size=6, rank=rank, world_size=3)[11][0] for rank in range(3)]
        concatenated = [torch.cat(tensors) for tensors in zip(*rank_batches, strict=True)]
        torch.testing.assert_close(concatenated, list(expected))


def test_train_loader_forks_workers_from_the_training_process(synthetic_root):
    data = CelebA(synthetic_root / "celeba", ["Bangs"], batch_size=4, image_size=16, num_workers=1)
    data.prepare_data()
    data.setup("fit")
    loader = data.train_dataloader()
    loader.collate_fn = lambda _: os.getppid()
    assert next(iter(loader)) == os.getpid()

"""One LightningDataModule for each type of data set."""

import os

# Without this, importing albumentations sends a version check over the network.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

from datamodules.animal_faces import AnimalFaces
from datamodules.celeba import CelebA
from datamodules.makeup import MakeupTransfer
from datamodules.two_domains import TwoDomains, UnfairK

__all__ = ["AnimalFaces", "CelebA", "MakeupTransfer", "TwoDomains", "UnfairK"]

import torch

from lightning_modules import STGAN


def test_flip_removes_only_the_conflicting_attributes_that_are_present():
    model = STGAN(["Black_Hair", "Blond_Hair", "Brown_Hair", "Mustache", "No_Beard"], 16, 4, 2, head_width=4)
    source = torch.tensor([[1.0, 0, 0, 0, 1], [0, 1, 1, 0, 1]])
    assert model.build_flip_change(source, 1).tolist() == [[-1, 1.5, 0, 0, 0], [0, -1.5, 0, 0, 0]]
    assert model.build_flip_change(source, 3).tolist() == [[0, 0, 0, 1.5, 0]] * 2

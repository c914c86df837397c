import pytest
import torch
from torch import nn
from torch.nn import functional as F

from datamodules.two_domains import DomainBatch
from lightning_modules import MUNIT, UNIT, CycleGAN
from networks.layers.normalization import _Standardize, instance_norm


@pytest.mark.parametrize("per_sample", [False, True], ids=["affine", "AdaIN"])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_instance_norm_matches_pytorch_on_cpu(per_sample, batch_size):
    x = (torch.randn(batch_size, 3, 5, 5) * 3 + 1).to(memory_format=torch.channels_last).requires_grad_()
    parameter_shape = (batch_size, 3) if per_sample else (3,)
    scale = torch.randn(parameter_shape)
    shift = torch.randn(parameter_shape)
    expected = F.instance_norm(x) * scale[..., None, None] + shift[..., None, None]
    torch.testing.assert_close(instance_norm(x, scale, shift), expected, rtol=1e-4, atol=1e-4)


def test_standardize_matches_pytorch_and_supports_double_backward():
    """This is the GPU's implementation of `instance_norm`."""
    x = (torch.randn(2, 3, 5, 5, dtype=torch.float64) * 3 + 1).requires_grad_()

    def standardize_input(x):
        return _Standardize.apply(x, 1e-5)[0]

    torch.testing.assert_close(standardize_input(x), F.instance_norm(x))
    assert torch.autograd.gradcheck(standardize_input, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(standardize_input, x, fast_mode=True)


@pytest.mark.parametrize("model_class", [CycleGAN, UNIT, MUNIT])
def test_freeze_bias_freezes_only_biases_without_effect(model_class):
    model = model_class(image_size=64, width=2, blocks=1, discriminator_width=2).double()
    images = torch.rand(2, 1, 3, 64, 64, dtype=torch.float64)
    batch = DomainBatch(*images, seed_a=torch.tensor([1]), seed_b=torch.tensor([2]))
    expected = model.generator_losses(batch)
    parameters = [*model.generator.parameters(), *model.discriminator.parameters()]
    frozen_biases = [parameter for parameter in parameters if not parameter.requires_grad]
    assert frozen_biases
    for bias in frozen_biases:
        nn.init.normal_(bias)
    torch.testing.assert_close(model.generator_losses(batch), expected)


@pytest.mark.parametrize("model_class", [CycleGAN, UNIT, MUNIT])
def test_instance_norm_gpu_path_gives_the_cpu_gradients(model_class, monkeypatch):
    """An in-place activation after the GPU's implementation would overwrite a tensor that its backward pass reads."""
    model = model_class(image_size=64, width=2, blocks=1, discriminator_width=2).double()
    images = torch.rand(2, 1, 3, 64, 64, dtype=torch.float64)
    batch = DomainBatch(*images, seed_a=torch.tensor([1]), seed_b=torch.tensor([2]))
    parameters = [parameter for parameter in model.generator.parameters() if parameter.requires_grad]

    def compute_gradients():
        terms = [term for term in model.generator_losses(batch).values() if term.ndim == 0]
        return torch.autograd.grad(sum(terms), parameters)

    expected = compute_gradients()
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    torch.testing.assert_close(compute_gradients(), expected)

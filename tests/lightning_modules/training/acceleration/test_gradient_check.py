"""Comparing gradients between execution modes."""

import pytest
import torch

from lightning_modules.training.acceleration.gradient_check import GradientMismatchError, check_gradients


@pytest.fixture
def expected():
    torch.manual_seed(0)
    return [torch.randn(1000), torch.randn(100), 1e-6 * torch.randn(10)]  # the last is a bias before a norm layer


def add_noise(gradients, relative_error):
    return [gradient + relative_error * torch.randn_like(gradient) for gradient in gradients]


@pytest.mark.parametrize(("eager_error", "compiled_error"), [(0, 0.04), (0.1, 0.15), (0.4, 0.5)])
def test_check_gradients_accepts_an_error_like_that_of_eager_bf16(expected, eager_error, compiled_error):
    check_gradients(add_noise(expected, compiled_error), expected, "generator", add_noise(expected, eager_error))


@pytest.mark.parametrize(("eager_error", "compiled_error"), [(0.1, 0.5), (0.01, 0.1), (0.3, 0.7)])
def test_check_gradients_rejects_an_error_far_above_that_of_eager_bf16(expected, eager_error, compiled_error):
    with pytest.raises(GradientMismatchError, match=r"generator's gradients differ by \d+% from fp32"):
        check_gradients(add_noise(expected, compiled_error), expected, "generator", add_noise(expected, eager_error))


def test_check_gradients_accepts_zeros_on_both_sides():
    zeros = [torch.zeros(3)]  # a saturated hinge loss
    check_gradients(zeros, zeros, "generator")
    check_gradients(zeros, zeros, "generator", zeros)


def test_check_gradients_rejects_those_of_another_batch(expected):
    unrelated = [torch.randn_like(gradient) * gradient.std() for gradient in expected]
    with pytest.raises(GradientMismatchError, match="generator"):
        check_gradients(unrelated, expected, "generator")


def test_check_gradients_rejects_one_negated_tensor(expected):
    with pytest.raises(GradientMismatchError, match="generator"):
        check_gradients([expected[0], -expected[1], expected[2]], expected, "generator", add_noise(expected, 0.4))

"""Adversarial losses, and the gradient penalties that regularize a discriminator."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

AdversarialLoss = Literal["hinge", "least_squares", "logistic", "wasserstein", "relativistic"]


def hinge(scores: Tensor, *, real: bool) -> Tensor:
    """Compute a discriminator's mean hinge loss on scores of any shape, of all real or all fake images."""
    return F.relu(1 - scores if real else 1 + scores).mean()


def least_squares_loss(scores: Tensor, *, real: bool) -> Tensor:
    """Compute LSGAN's mean loss on scores of any shape. The target is 1 if `real`, and otherwise 0."""
    return (scores - float(real)).square().mean()


def logistic_loss(scores: Tensor, *, real: bool) -> Tensor:
    """Compute the original GAN's mean log loss on logits of any shape. The target is 1 if `real`, and otherwise 0."""
    return F.softplus(-scores if real else scores).mean()


def wasserstein_loss(scores: Tensor, *, real: bool) -> Tensor:
    """Compute a critic's mean loss on scores of any shape: the negative score if `real`, and otherwise the score."""
    return -scores.mean() if real else scores.mean()


def compute_discriminator_loss(
    loss: AdversarialLoss, real_scores: Tensor, fake_scores: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute a discriminator's loss, from scores of equal shape.

    Returns:
        The real images' term and the fakes'. The relativistic loss (RpGAN, as in R3GAN) is a function of each pair's
        difference, so each term is half of it.
    """
    if loss == "relativistic":
        half = logistic_loss(real_scores - fake_scores, real=True) / 2
        return half, half
    compute_term = {
        "hinge": hinge,
        "least_squares": least_squares_loss,
        "logistic": logistic_loss,
        "wasserstein": wasserstein_loss,
    }[loss]
    return compute_term(real_scores, real=True), compute_term(fake_scores, real=False)


def compute_generator_loss(loss: AdversarialLoss, real_scores: Tensor | None, fake_scores: Tensor) -> Tensor:
    """Compute a generator's non-saturating loss. Only the relativistic loss needs `real_scores`."""
    if loss == "relativistic":
        assert real_scores is not None
        return logistic_loss(fake_scores - real_scores, real=True)
    compute_term = {
        "hinge": wasserstein_loss,
        "least_squares": least_squares_loss,
        "logistic": logistic_loss,
        "wasserstein": wasserstein_loss,
    }[loss]
    return compute_term(fake_scores, real=True)


def compute_real_sign(loss: AdversarialLoss, real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    """Compute ADA's overfitting heuristic: the mean sign of the real scores, relative to the decision threshold.

    The Wasserstein loss has no such threshold.
    """
    thresholds: dict[str, Tensor | float] = {
        "hinge": 0.0,
        "least_squares": 0.5,
        "logistic": 0.0,
        "relativistic": fake_scores,
    }
    return (real_scores - thresholds[loss]).detach().sign().mean()


def gradient_penalty(scores: Tensor, images: Tensor) -> Tensor:
    """Compute WGAN-GP's penalty, mean (‖∇ score‖ − 1)².

    Args:
        scores: The critic's output for `images`, (batch, …). An image's score is the sum of its patch scores.
        images: (batch, 3, H, W), with `requires_grad` set.
    """
    gradient_norms = torch.linalg.vector_norm(_compute_input_gradient(scores, images), dim=(1, 2, 3))
    return (gradient_norms - 1).square().mean()


def r1_penalty(scores: Tensor, images: Tensor) -> Tensor:
    """Compute the R1 penalty, mean ‖∇ score‖². On fakes, it is the R2 penalty.

    Args:
        scores: The discriminator's output for `images`, (batch,).
        images: (batch, 3, H, W), with `requires_grad` set.
    """
    return _compute_input_gradient(scores, images).square().sum((1, 2, 3)).mean()


def _compute_input_gradient(scores: Tensor, images: Tensor) -> Tensor:
    with torch.autocast(images.device.type, enabled=False):  # a backward pass uses the dtypes of its forward pass
        (gradient,) = torch.autograd.grad(scores.sum(), images, create_graph=True)
    return gradient

"""Each adversarial loss, against its formula in scalar arithmetic."""

from math import exp, log
from statistics import fmean

import pytest
import torch

from losses.adversarial import compute_discriminator_loss, compute_generator_loss, compute_real_sign

REAL_SCORES = [2.0, 0.3, -0.4, 0.7, 0.1]
FAKE_SCORES = [-1.5, 0.6, -0.9, 1.2, 0.2]


def compute_sigmoid(x):
    return 1 / (1 + exp(-x))


# The discriminator's and the generator's loss for one real score and one fake score
FORMULAS = {
    "hinge": lambda real, fake: (max(0, 1 - real) + max(0, 1 + fake), -fake),
    "least_squares": lambda real, fake: ((real - 1) ** 2 + fake**2, (fake - 1) ** 2),
    "logistic": lambda real, fake: (
        -log(compute_sigmoid(real)) - log(1 - compute_sigmoid(fake)),
        -log(compute_sigmoid(fake)),
    ),
    "wasserstein": lambda real, fake: (fake - real, -fake),
    "relativistic": lambda real, fake: (-log(compute_sigmoid(real - fake)), -log(compute_sigmoid(fake - real))),
}


@pytest.mark.parametrize("loss", FORMULAS)
def test_adversarial_losses_match_the_formulas(loss):
    scores = torch.tensor([REAL_SCORES, FAKE_SCORES], dtype=torch.float64)
    expected = [fmean(values) for values in zip(*map(FORMULAS[loss], REAL_SCORES, FAKE_SCORES), strict=True)]
    actual = [float(sum(compute_discriminator_loss(loss, *scores))), float(compute_generator_loss(loss, *scores))]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "correct_count"), [("hinge", 4), ("logistic", 4), ("least_squares", 2), ("relativistic", 2)]
)
def test_compute_real_sign_uses_the_threshold_of_the_loss(loss, correct_count):
    sign = compute_real_sign(loss, torch.tensor(REAL_SCORES), torch.tensor(FAKE_SCORES))
    assert float(sign) == pytest.approx((correct_count - (5 - correct_count)) / 5)

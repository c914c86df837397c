"""The confidence intervals of accumulated means."""

import math

import numpy as np
import pytest
import torch

from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator


def accumulate_values(values, batch_size=7):
    accumulator = MetricAccumulator()
    for batch in torch.as_tensor(values).split(batch_size):
        accumulator.add("value", {"x": batch})
    return accumulator.gather_ranks()


def test_compute_margin_is_the_standard_error_of_the_rows_however_often_they_repeat():
    values = np.random.default_rng(0).normal(5, 2, 50)
    expected = 1.96 * values.std(ddof=1) / math.sqrt(50)
    assert accumulate_values(values).compute_margin("value", "x") == pytest.approx(expected)
    assert accumulate_values(np.tile(values[:, None], 4), 50).compute_margin("value", "x") == pytest.approx(expected)


def test_compute_margin_covers_the_true_mean_with_unbalanced_and_empty_columns():
    rng = np.random.default_rng(1)
    covered_count = 0
    for _ in range(400):
        values = rng.normal(size=(200, 1)) + rng.normal([0, 6, 0], [1, 3, 1], (200, 3))
        values[rng.random((200, 3)) < [0, 0.8, 1]] = math.nan
        accumulator = accumulate_values(values, 200)
        covered_count += abs(accumulator.compute_mean("value", "x") - 3) <= accumulator.compute_margin("value", "x")
    assert covered_count / 400 == pytest.approx(0.95, abs=0.03)


def test_compute_margin_is_undefined_for_one_sample():
    assert math.isnan(accumulate_values([1.0, math.nan]).compute_margin("value", "x"))

"""The `overall` score, which selects best.ckpt and is the objective of sweeps.

Degradation alone, such as blur or noise, moves a classifier toward chance, which looks like a gain over copying the
input. So each case also has a control: the model's output for the same input when no change is requested. It is
degraded in the same way.
"""

import math

import numpy as np
from torch import Tensor

from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator

MARGIN_STANDARD_ERRORS = 2


def add_gains(tally: MetricAccumulator, value: Tensor, control: Tensor, copy: Tensor) -> None:
    """Record each case's gain over its control and over a copy of its input.

    Args:
        tally: Receives the differences.
        value: A measurement of the model's outputs, (cases,), where higher is better. NaN excludes a case.
        control: The same measurement of the controls.
        copy: The same measurement of the inputs.
    """
    value = value.cpu().double()
    gain = value - control.cpu().double()
    gain_over_copy = value - copy.cpu().double()
    tally.add("gain", {"over_control": gain, "over_control_squared": gain.square(), "over_copy": gain_over_copy})


def compute_responsiveness(tally: MetricAccumulator) -> float:
    """Return the fraction of the gain over copying that the request causes, minus its sampling error; in [0, 1]."""
    case_count = tally.count_samples("gain", "over_control")
    if not case_count:  # the evaluator has no control
        return 1.0
    gain = tally.compute_mean("gain", "over_control")
    variance = max(0.0, tally.compute_mean("gain", "over_control_squared") - gain**2)
    lower_bound = gain - MARGIN_STANDARD_ERRORS * math.sqrt(variance / max(1, case_count - 1))
    gain_over_copy = tally.compute_mean("gain", "over_copy")
    return float(np.clip(lower_bound / gain_over_copy, 0, 1)) if gain_over_copy > 0 else 0.0


def compute_overall(progress: float, structure: float, tally: MetricAccumulator) -> float:
    """Return progress × responsiveness × structure, in which a negative factor counts as 0."""
    return float(np.maximum([progress, compute_responsiveness(tally), structure], 0).prod())

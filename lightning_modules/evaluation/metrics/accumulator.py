"""Running sums of per-image measurements, which do not depend on the batch size or the number of ranks."""

import math
from collections import defaultdict
from collections.abc import Hashable

import torch
from torch import Tensor

from lightning_modules.training.distributed import collectives

ROLES = ("value", "floor", "second_floor", "ceiling")  # each fills the field of that name in a Score
NORMAL_QUANTILE = 1.96  # of a two-sided 95% interval
MAX_MARGIN_COLUMNS = 512  # a margin's moments grow with the square of the number of columns


class MetricAccumulator:
    """Accumulates measurements by role and name.

    A role identifies the source of the images: "value" for the model's outputs, "floor" for copies of the input,
    "second_floor" for the task's second baseline, and "ceiling" for real images. A task may use further roles.
    """

    def __init__(self) -> None:
        self._sums: dict[tuple[str, str], Tensor] = {}  # each is (2, …): the totals and the sample counts
        self._moments: dict[tuple[str, str], Tensor] = {}  # the Gram matrix of rows [values, is_defined, any]
        self._features: defaultdict[tuple[str, Hashable], list[Tensor]] = defaultdict(list)

    def add(self, role: str, measurements: dict[str, Tensor]) -> None:
        """Add a batch of measurements.

        Args:
            role: The source of the measured images.
            measurements: By name, a (batch, …) tensor. Further dimensions, such as one column per label, are averaged
                separately. NaN entries are ignored.
        """
        for name, values in measurements.items():
            values = values.cpu().double()
            self._add_sums((role, name), torch.stack([values.nansum(0), (~values.isnan()).sum(0)]))
            column_count = math.prod(values.shape[1:])
            if column_count <= MAX_MARGIN_COLUMNS:
                rows = values.reshape(len(values), column_count)
                is_defined = ~rows.isnan()
                rows = torch.cat([rows.nan_to_num(), is_defined, is_defined.any(1, keepdim=True)], 1)
                self._add_moments((role, name), rows.T @ rows)

    def store_features(self, role: str, features: Tensor, group: Hashable = None) -> None:
        """Store (batch, features) `features` for a distribution metric. Each `group`, such as a class, is separate."""
        self._features[role, group].append(features.cpu())

    def gather_ranks(self) -> "MetricAccumulator":
        """Return a new accumulator with the contents of all ranks. This is a collective operation."""
        merged = MetricAccumulator()
        for accumulator in collectives.all_gather_object(self):
            for key, sums in accumulator._sums.items():
                merged._add_sums(key, sums)
            for key, moments in accumulator._moments.items():
                merged._add_moments(key, moments)
            for feature_key, features in accumulator._features.items():
                merged._features[feature_key] += features
        return merged

    def compute_column_means(self, role: str, name: str) -> Tensor:
        """Return the mean over images, in the measurement's shape without the batch; NaN where there is no sample."""
        totals, counts = self._sums.get((role, name), torch.zeros(2))
        return totals / counts

    def compute_mean(self, role: str, name: str) -> float:
        """Return the unweighted mean of the column means, or NaN if there is no sample."""
        return float(self.compute_column_means(role, name).nanmean())

    def compute_margin(self, role: str, name: str) -> float:
        """Return half the width of the 95% confidence interval of `compute_mean`; NaN with under two rows.

        Rows count as independent, and the columns of one row do not: this is the cluster-robust standard error.
        """
        moments = self._moments.get((role, name))
        if moments is None or moments[-1, -1] < 2:
            return math.nan
        row_count = float(moments[-1, -1])
        counts = self.get_column_counts(role, name).flatten()
        means = self.compute_column_means(role, name).flatten().nan_to_num()
        weights = torch.where(counts > 0, 1 / (counts * (counts > 0).sum()), 0)
        influence = torch.cat([weights, -weights * means])  # maps a row to its contribution to the mean's error
        variance = float(influence @ moments[:-1, :-1] @ influence) * row_count / (row_count - 1)
        return NORMAL_QUANTILE * math.sqrt(max(0.0, variance))

    def get_column_counts(self, role: str, name: str) -> Tensor:
        """Return the number of samples in each column."""
        return self._sums.get((role, name), torch.zeros(2))[1]

    def count_samples(self, role: str, name: str) -> int:
        """Return the number of samples in all columns together."""
        return int(self.get_column_counts(role, name).sum())

    def get_features(self, role: str, group: Hashable = None) -> Tensor:
        """Return the stored features, (images, features); (0, 0) if there are none."""
        return torch.cat(self._features[role, group] or [torch.empty(0, 0)])

    def _add_sums(self, key: tuple[str, str], sums: Tensor) -> None:
        self._sums[key] = self._sums[key] + sums if key in self._sums else sums

    def _add_moments(self, key: tuple[str, str], moments: Tensor) -> None:
        self._moments[key] = self._moments[key] + moments if key in self._moments else moments

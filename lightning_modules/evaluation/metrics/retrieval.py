"""Reference retrieval: whether what an output gained identifies the reference that it was given."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

CANDIDATE_COUNT = 12
MAX_CASES = 2000  # the similarities of all pairs are held in memory
DUPLICATE_COSINE = 0.9999


def compute_retrieval_rates(changes: Tensor, references: Tensor) -> Tensor:
    """Return each case's probability that its reference is the nearest to its change, among CANDIDATE_COUNT.

    The other candidates are drawn from the other cases' references, with replacement. Ties are broken at random.

    Args:
        changes: (cases, features): the features of each output, less those of its control.
        references: (cases, features): the features of each case's reference.

    Returns:
        (cases,), for at most MAX_CASES. It is NaN if all cases have the same reference.
    """
    changes = changes[:MAX_CASES].double()
    references = references[:MAX_CASES].double()
    is_distractor = F.normalize(references) @ F.normalize(references).T < DUPLICATE_COSINE
    similarities = F.normalize(changes - changes.mean(0)) @ F.normalize(references - references.mean(0)).T
    differences = similarities - similarities.diagonal()[:, None]
    beaten = torch.where(is_distractor, (differences < 0).double(), math.nan).nanmean(1)
    tied = torch.where(is_distractor, (differences == 0).double(), math.nan).nanmean(1)
    # The sum over k of P(no distractor wins and k tie) / (k + 1)
    powers = torch.arange(CANDIDATE_COUNT)
    return ((beaten + tied)[:, None] ** powers * beaten[:, None] ** powers.flip(0)).mean(1)

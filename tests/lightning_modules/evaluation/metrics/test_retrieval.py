"""Reference retrieval against a simulation."""

import pytest
import torch
from torch.nn.functional import cosine_similarity

from lightning_modules.evaluation.metrics.retrieval import compute_retrieval_rates


def test_compute_retrieval_rates_matches_drawing_the_candidates():
    torch.manual_seed(0)
    references = torch.randn(40, 8)
    changes = references + 1.5 * torch.randn(40, 8)
    similarities = cosine_similarity((changes - changes.mean(0))[:, None], references - references.mean(0), dim=2)
    distractors = (torch.arange(40)[:, None] + torch.randint(1, 40, (40, 2000 * 11))) % 40
    best_distractors = similarities.gather(1, distractors).view(40, 2000, 11).amax(2)
    expected = (similarities.diagonal()[:, None] > best_distractors).double().mean(1)
    torch.testing.assert_close(compute_retrieval_rates(changes, references), expected, atol=0.04, rtol=0)


def test_compute_retrieval_rates_gives_chance_to_a_copy_and_ignores_repeated_references():
    torch.manual_seed(0)
    references = torch.randn(5, 8).repeat(3, 1)
    assert compute_retrieval_rates(torch.zeros(15, 8), references).tolist() == pytest.approx([1 / 12] * 15)
    assert compute_retrieval_rates(references + 3, references).tolist() == pytest.approx([1] * 15)

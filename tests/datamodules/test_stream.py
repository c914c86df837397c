import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.stream import Draw

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(0, 10**9), st.integers(1, 40), st.integers(1, 40))
def test_draw_depends_only_on_sample_position(seed, start, first_size, second_size):
    combined = Draw(seed, start, first_size + second_size)
    consecutive = [Draw(seed, start, first_size), Draw(seed, start + first_size, second_size)]
    for sample in (lambda draw: draw.indices("a", 17), lambda draw: draw.sample_uniform("a")):
        assert sample(combined).tolist() == np.concatenate([sample(draw) for draw in consecutive]).tolist()


@given(SEEDS, st.integers(1, 200), st.integers(0, 5))
def test_draw_indices_visit_each_sample_once_per_epoch(seed, population, epoch):
    indices = Draw(seed, epoch * population, population).indices("a", population)
    assert sorted(indices) == list(range(population))

import os

from datamodules.utils import parallel


def test_map_in_threads_preserves_order_and_bounds_read_ahead(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    window_size = 2 * parallel.BUFFERED_CHUNKS_PER_THREAD * parallel.CHUNK_SIZE
    count = 3 * window_size + 5
    results = []

    def get_index_and_read_ahead(index):
        return index, index - len(results)

    for result in parallel.map_in_threads(get_index_and_read_ahead, count, "Testing"):
        results.append(result)
    assert [index for index, _ in results] == list(range(count))
    assert max(read_ahead for _, read_ahead in results) < window_size

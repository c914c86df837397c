"""An ordered thread-pool map with bounded memory and a progress bar."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import track

MAX_THREADS = 16
CHUNK_SIZE = 32  # indices per task
BUFFERED_CHUNKS_PER_THREAD = 8


def map_in_threads[T](function: Callable[[int], T], count: int, description: str) -> Iterator[T]:
    """Apply `function` to each index in `range(count)` in a thread pool.

    Args:
        function: A thread-safe function of an index.
        count: The number of indices.
        description: The label of the progress bar, which is shown only if stderr is a terminal.

    Returns:
        An iterator over the results, in index order.
    """
    console = Console(stderr=True)
    results = _iter_results(function, count)
    return iter(track(results, description, count, console=console, transient=True, disable=not console.is_terminal))


def _iter_results[T](function: Callable[[int], T], count: int) -> Iterator[T]:
    def process_chunk(indices: range) -> list[T]:
        return [function(index) for index in indices]

    thread_count = min(MAX_THREADS, os.cpu_count() or 1)
    chunks = [range(start, min(start + CHUNK_SIZE, count)) for start in range(0, count, CHUNK_SIZE)]
    # Submitting one window at a time bounds memory if the consumer is slower than the pool.
    # Executor.map(buffersize=) does the same, but needs Python 3.14, and CUDA images ship 3.12.
    window_size = BUFFERED_CHUNKS_PER_THREAD * thread_count
    with ThreadPoolExecutor(thread_count) as pool:
        for start in range(0, len(chunks), window_size):
            for chunk_results in pool.map(process_chunk, chunks[start : start + window_size]):
                yield from chunk_results

"""Caching compiled graphs for the next job. Inductor's own cache is in /tmp, which a requeued job leaves behind.

The files contain code, so they go in the user's own cache directory, and never in a run directory, which may be shared.
"""

import gzip
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from platformdirs import user_cache_path

from datamodules.utils.atomic import open_atomic
from datamodules.utils.checksums import compute_digest

log = logging.getLogger(__name__)

MAX_CACHED_GRAPHS = 20  # for each device


@contextmanager
def use_compile_cache(device: torch.device, *key: object) -> Iterator[None]:
    """Load what an earlier job compiled for `device` and `key`, and on exit store what the block compiled.

    Inductor looks each entry up by its own hash, so a stale file costs time but cannot give wrong code. That
    hash includes the device's index, so each index has its own files.
    """
    directory = user_cache_path("translation-gans") / "compiled" / f"{device.type}-{device.index or 0}"
    path = directory / f"{compute_digest(torch.__version__, *key)}.gz"
    try:
        torch.compiler.load_cache_artifacts(gzip.decompress(path.read_bytes()))
    except Exception as error:  # missing, or corrupt in any way: compiling recreates it
        log.debug(f"{path} was not loaded: {error}")
    yield
    artifacts = torch.compiler.save_cache_artifacts()
    if not artifacts:
        return
    try:
        # Ranks on other nodes, and other jobs, may write the same path meanwhile.
        own_path = path.with_suffix(f".{uuid.uuid4().hex}")
        with open_atomic(own_path) as stream:
            stream.write(gzip.compress(artifacts[0], compresslevel=1))  # to a fifth of the size
        own_path.replace(path)
        oldest_first = sorted(directory.glob("*.gz"), key=lambda file: file.stat().st_mtime)
        for evicted in oldest_first[:-MAX_CACHED_GRAPHS]:
            evicted.unlink(missing_ok=True)
    except OSError as error:
        log.info(f"The next job will compile again, because {path} cannot be written: {error.strerror}.")

"""Downloading, verifying and extracting a data set."""

import hashlib
import logging
import re
import shutil
import tarfile
import zipfile
import zlib
from functools import partial
from pathlib import Path

from datamodules.downloads.catalog import DOWNLOADS, RemoteFile
from datamodules.files import list_visible_entries
from datamodules.utils.errors import DataError, summarize_error
from datamodules.utils.locks import acquire_lock

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60  # without receiving data
MAX_RETRIES = 3  # reconnections for each URL
STAGING_DIRECTORY_NAME = "whole"  # stored: an interrupted download may have left it on disk


def download_dataset(name: str, root: Path) -> None:
    """Download a data set into `root/name`, which appears atomically. A repeated call resumes the download.

    Args:
        name: A key of DOWNLOADS.
        root: The parent directory. It must be new or empty, unless it already contains this data set.

    Raises:
        DataError: If `root` contains other files, disk space is insufficient, or a file cannot be downloaded or
            extracted.
    """
    download = DOWNLOADS[name]
    target_directory = root / name
    work_directory = root / f".{name}.download"
    total_bytes = sum(file.size for file in download.files)
    log.info(f"{download.title}: about {total_bytes / 1e6:,.0f} MB.\nTerms: {download.terms}")
    if not target_directory.is_dir():
        # Next to other files, the download would be read as part of another data set.
        other_entries = list_visible_entries(root) if root.is_dir() else []
        if other_entries:
            raise DataError(
                f"{root} contains other files, such as {other_entries[0]}. Set --data.root to a new directory."
            )
        with acquire_lock(work_directory / ".lock"):
            if not target_directory.is_dir():  # the previous lock holder may have completed it
                _stage_dataset(download.files, work_directory, name).rename(target_directory)
        shutil.rmtree(work_directory, ignore_errors=True)
    log.info(f"The data set is in {target_directory}.")


def _stage_dataset(files: tuple[RemoteFile, ...], work_directory: Path, name: str) -> Path:
    """Download and extract `files` inside `work_directory`, and return the data set's directory."""
    staging_directory = work_directory / STAGING_DIRECTORY_NAME
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    required_bytes = sum(2 * file.size if file.extract else file.size for file in files)
    downloaded_bytes = sum(path.stat().st_size for path in work_directory.iterdir() if path.is_file())
    _require_disk_space(work_directory, required_bytes - downloaded_bytes)
    for file in files:
        _fetch_file(file, work_directory / file.name)
    for file in files:
        if file.extract:
            _extract_archive(work_directory / file.name, staging_directory)
        else:
            (work_directory / file.name).rename(staging_directory / file.name)
    nested_directory = staging_directory / name
    return nested_directory if nested_directory.is_dir() else staging_directory


def _require_disk_space(work_directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(work_directory).free
    if required_bytes > free_bytes:
        raise DataError(
            f"{work_directory.parent} needs {required_bytes / 1e6:,.0f} MB of disk space and has "
            f"{free_bytes / 1e6:,.0f} MB. Free some, or set --data.root to another disk."
        )


def _fetch_file(file: RemoteFile, path: Path) -> None:
    """Download `file` to `path` from the first of its URLs that serves it intact.

    This uses gdown, as torchvision does for CelebA. torchvision's downloader for other hosts cannot resume.
    """
    import gdown

    failures = []
    for url in file.urls:
        try:
            if not path.exists():
                _download_or_restart(url, path)
        except (OSError, gdown.exceptions.DownloadError) as error:  # requests' errors are OSErrors
            failures.append(f"{url}: {summarize_error(error)}")
            continue
        if _is_intact(file, path):
            return
        path.unlink()
        failures.append(f"{url}: the file failed its checksum and was deleted. It may be an HTML page about a quota.")
    raise DataError(
        "\n".join([f"{file.name} could not be downloaded.", *failures])
        + f"\nRepeat the command to resume; or download the file manually to {path}, and then repeat the command."
    )


def _download_or_restart(url: str, path: Path) -> None:
    """Resume a partial download, or start again if the server responds but cannot resume it."""
    import gdown

    download_file = partial(
        gdown.download, url, str(path), resume=True, use_cookies=False, timeout=TIMEOUT_SECONDS, retries=MAX_RETRIES
    )
    try:
        download_file()
    except gdown.exceptions.DownloadError as error:  # a broken connection raises the same type
        if not re.search("byte range|multiple temporary files", str(error)):
            raise
        log.info(f"{path.name} cannot be resumed, so its download restarts.")
        for partial_file in path.parent.glob(f"{path.name}*.part"):
            partial_file.unlink()
        download_file()


def _is_intact(file: RemoteFile, path: Path) -> bool:
    if file.checksum:
        algorithm, _, expected_digest = file.checksum.partition(":")
        with path.open("rb") as stream:
            hasher = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False))
        return hasher.hexdigest() == expected_digest
    try:
        with zipfile.ZipFile(path) as archive:
            _require_disk_space(path.parent, sum(member.file_size for member in archive.infolist()))
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False


def _extract_archive(path: Path, output_directory: Path) -> None:
    """Extract a zip or tar archive, writing nothing outside `output_directory`.

    zipfile sanitizes member names and creates no links. tarfile's "data" filter rejects unsafe members.
    """
    log.info(f"Extracting {path.name}.")
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            archive.extractall(output_directory)
        return
    try:
        with tarfile.open(path) as tar_archive:
            tar_archive.extractall(output_directory, filter="data")
    except tarfile.TarError as error:
        raise DataError(f"{path} cannot be extracted safely: {error}.") from error

"""Downloading a safetensors export from the Hugging Face Hub."""

import re
from pathlib import Path

from datamodules.utils.errors import summarize_error
from lightning_modules.checkpointing.safetensors_format import CONFIG_FILE, WEIGHTS_FILE, read_config
from lightning_modules.errors import RunError

HUB_SCHEME = "hf://"
URI_PATTERN = re.compile(rf"{HUB_SCHEME}(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?/?")


def is_hub_uri(source: object) -> bool:
    """Return whether `source` is a string that starts with hf://. A Path cannot hold the double slash."""
    return isinstance(source, str) and source.startswith(HUB_SCHEME)


def parse_hub_uri(uri: str) -> tuple[str, str | None]:
    """Return the repository id and the revision of hf://USER/REPO or hf://USER/REPO@REVISION.

    Raises:
        RunError: If `uri` has another form.
    """
    match = URI_PATTERN.fullmatch(uri)
    if not match:
        raise RunError(f"{uri} must have the form hf://USER/REPO or hf://USER/REPO@REVISION.")
    return match["repository"], match["revision"]


def download_export(uri: str) -> Path:
    """Download config.json and model.safetensors of one commit to the Hub cache, unless they are there.

    No other file of the repository is requested. If the Hub is unreachable, the cached commit is used.

    Returns:
        The cache directory that contains both files.

    Raises:
        RunError: If the download fails, or the repository is not an export of this project.
    """
    repository, revision = parse_hub_uri(uri)
    directory = _download_file(repository, CONFIG_FILE, revision).parent
    read_config(directory, uri)  # rejects another library's model before its weights are downloaded
    _download_file(repository, WEIGHTS_FILE, revision=directory.name)  # a snapshot directory is named after its commit
    return directory


def _download_file(repository: str, file_name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download  # slow to import

    uri = HUB_SCHEME + repository
    try:
        return Path(hf_hub_download(repository, file_name, revision=revision))
    except errors.RepositoryNotFoundError as error:
        raise RunError(
            f"{uri} does not exist, or is private or gated. For access, run `hf auth login` or set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise RunError(f"{uri} has no branch, tag or commit {revision}.") from error
    except errors.LocalEntryNotFoundError as error:
        cause = summarize_error(error.__cause__ or error)
        raise RunError(f"{uri} is not in the local cache, and the Hub could not be reached: {cause}") from error
    except errors.EntryNotFoundError as error:
        raise RunError(f"{uri} has no {file_name}. Upload the output of `export --format safetensors`.") from error
    except (errors.HTTPError, errors.HFValidationError, OSError) as error:
        raise RunError(f"{uri}/{file_name} could not be downloaded: {summarize_error(error)}") from error

"""The web page's temporary files: uploaded images, and the results that the browser fetches."""

import base64
import io
import re
import shutil
import tempfile
import threading
import time
from collections import deque
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from datamodules.images import get_rgb_profile
from datamodules.utils.errors import UnusableImage
from lightning_modules.inference import outputs
from lightning_modules.inference.request import load_image
from lightning_modules.inference.translator import FaceNotFoundError, Translator

MAX_UPLOAD_BYTES = 50 * 2**20
THUMBNAIL_SIZE = 256
MAX_PREVIEW_SIZE = 1280
MAX_STEM_LENGTH = 50
INPUT_CACHE_SIZE = 8
DELETION_DELAY_SECONDS = 30


class ExpiredUploadError(UnusableImage):
    """The page names a file that was deleted after its expiry time, or that this server never received."""


class ResultFiles(NamedTuple):
    """The files of one translation. The previews are reduced to a screen's size."""

    input_preview: Path
    output_preview: Path
    download: Path


class UploadStore:
    """Validates uploads and writes results, in Gradio's temporary directory.

    Attributes:
        model_lock: Held while the model or the face detector runs. Uploads are inspected outside Gradio's queue.
    """

    def __init__(self, translator: Translator, directory: Path) -> None:
        """Use `directory`, in which Gradio puts each upload in a subdirectory."""
        self.translator = translator
        self.directory = directory
        self.model_lock = threading.Lock()
        self._pending_deletions: deque[tuple[float, Path]] = deque()
        # Detect faces once per upload, not at each move of a slider. An upload's path contains its content hash.
        translator.prepare_input = lru_cache(INPUT_CACHE_SIZE)(translator.prepare_input)  # type: ignore[method-assign, assignment]

    def inspect_upload(self, path: str, name: str) -> dict[str, Any]:
        """Check that the model can use an upload.

        Args:
            path: Where Gradio stored it.
            name: Its file name in the browser, from which Gradio may have removed characters.

        Returns:
            {"image": its path, name and thumbnail URL}, or {"error": a message that names the file}.
        """
        upload = Path(path)
        try:
            self.check_upload(upload)
            with self.model_lock:
                self.translator.prepare_input(upload, False)
            image = load_image(upload, self.translator.value_range)
            return {"image": {"path": path, "name": name, "thumbnail": _create_thumbnail_url(image)}}
        except UnusableImage as error:
            return {"error": self.format_error(error).replace(upload.name, name, 1)}

    def check_upload(self, path: Path) -> None:
        """Raise UnusableImage unless `path`, which the browser sent, is a file in the upload directory."""
        if not (path.resolve().is_relative_to(self.directory) and path.is_file()):
            raise ExpiredUploadError(f"{path.name} is no longer on the server. Remove it, and add it again.")

    def create_subdirectory(self) -> Path:
        """Create and return an empty subdirectory."""
        return Path(tempfile.mkdtemp(dir=self.directory))

    def schedule_deletion(self, subdirectory: Path) -> None:
        """Queue an outdated result for deletion, and delete those queued over DELETION_DELAY_SECONDS ago.

        A moving slider produces many large results. The delay lets the browser finish fetching the latest ones.
        """
        now = time.monotonic()
        self._pending_deletions.append((now, subdirectory))
        while self._pending_deletions[0][0] < now - DELETION_DELAY_SECONDS:
            _, expired = self._pending_deletions.popleft()
            shutil.rmtree(expired, ignore_errors=True)

    def write_result(self, upload: Path, output: Image.Image, subdirectory: Path) -> ResultFiles:
        """Write previews of `upload` and `output`, and the full-size `output` under a name derived from `upload`."""
        framed_input = self.translator.prepare_input(upload, False).image
        return ResultFiles(
            _write_png(_create_preview(framed_input), subdirectory / "before.png"),
            _write_png(_create_preview(output), subdirectory / "after.png"),
            _write_png(output, subdirectory / f"{upload.stem[:MAX_STEM_LENGTH]}-translated.png"),
        )

    def format_error(self, error: UnusableImage) -> str:
        """Return the message for the page, with bare file names instead of server paths, and no command-line hints."""
        if isinstance(error, FaceNotFoundError):
            return f"No face was found in {Path(error.image_name).name}. Try an image with a larger, frontal face."
        if isinstance(error, ExpiredUploadError):
            return str(error)
        message = re.sub(re.escape(str(self.directory)) + r"[/\\]\w+[/\\]", "", str(error))
        return f"{message} Try another image."


def _create_preview(image: Image.Image, max_size: int = MAX_PREVIEW_SIZE) -> Image.Image:
    preview = image.copy()
    preview.thumbnail((max_size, max_size))
    return preview


def _create_thumbnail_url(image: Image.Image) -> str:
    """Return a JPEG data URL, which a browser displays whatever the upload's format."""
    stream = io.BytesIO()
    _create_preview(image, THUMBNAIL_SIZE).save(stream, "jpeg", icc_profile=get_rgb_profile(image))
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _write_png(image: Image.Image, path: Path) -> Path:
    outputs.write_frames([image], path, source_hashes=[])
    return path

"""The page's upload control: thumbnails with Add and Clear buttons, a drop target, and the reasons for rejections.

Gradio's Gallery accepts no drop once it has an image, and does not say which file it rejected or why.
"""

from pathlib import Path
from typing import Any

import gradio as gr

from datamodules.images import IMAGE_SUFFIXES
from lightning_modules.inference.controls import Upload
from lightning_modules.inference.web.uploads import MAX_UPLOAD_BYTES, UploadStore

TEMPLATE_FILE = Path(__file__).with_suffix(".html")
SCRIPT_FILE = Path(__file__).with_suffix(".js")


def create_upload_box(element_id: str, control: Upload, store: UploadStore) -> gr.HTML:
    """Return an empty upload box, whose files `store` validates. upload_box.js describes its value."""

    def inspect_upload(file: dict[str, str]) -> dict[str, Any]:
        return store.inspect_upload(file["path"], file["name"])

    return gr.HTML(
        create_empty_value(),
        label=control.label,
        elem_id=element_id,
        html_template=TEMPLATE_FILE.read_text(encoding="utf-8"),
        js_on_load=SCRIPT_FILE.read_text(encoding="utf-8"),
        apply_default_css=False,
        server_functions=[inspect_upload],
        many=control.many,
        accept=",".join(IMAGE_SUFFIXES),
        max_bytes=MAX_UPLOAD_BYTES,
    )


def create_empty_value() -> dict[str, list[Any]]:
    """Return the value of a box without images or errors."""
    return {"images": [], "errors": []}


def list_uploaded_paths(value: dict[str, Any]) -> list[Path]:
    """Return the server paths that a box's value names. The browser sent them, so they are not validated."""
    return [Path(image["path"]) for image in value["images"]]

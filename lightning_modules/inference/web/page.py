"""The Gradio page that `serve` shows."""

import html
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from datamodules.utils.errors import UnusableImage
from lightning_modules.errors import RunError
from lightning_modules.inference.controls import (
    Choice,
    Control,
    Slider,
    Upload,
    insert_group_checkboxes,
    select_visible_values,
)
from lightning_modules.inference.request import IncompleteRequestError
from lightning_modules.inference.translator import Translator
from lightning_modules.inference.web.upload_box import create_upload_box, list_uploaded_paths
from lightning_modules.inference.web.uploads import ResultFiles, UploadStore

log = logging.getLogger(__name__)

CSS = Path(__file__).with_suffix(".css")
FILE_EXPIRY_SECONDS = 3600  # also the interval at which Gradio deletes expired files
INPUT_CONTROL = "input-image"  # its name and element id, which no field of a request can have
# Without `preprocess`, Gradio accepts a slider's empty or out-of-range text field, which `_parse_payload` handles.
EVENT_OPTIONS: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "preprocess": False}
MODEL_EVENT_OPTIONS: dict[str, Any] = EVENT_OPTIONS | {"concurrency_id": "model", "trigger_mode": "always_last"}
Payloads = dict[Any, Any]  # by Gradio component


class Page:
    """A page whose result follows the task's controls. Launch its `blocks`."""

    def __init__(self, translator: Translator, upload_directory: Path) -> None:
        """Build the page. `upload_directory` must be Gradio's temporary directory."""
        self.translator = translator
        self.task = translator.task
        self.uploads = UploadStore(translator, upload_directory)
        self.task_controls = self.task.create_controls()
        self.controls = insert_group_checkboxes({INPUT_CONTROL: (Upload("Input image"), None)} | self.task_controls)
        self.inputs: dict[str, Any] = {}
        self.containers: dict[str, gr.Column] = {}  # each holds an input, to hide it without updating it
        self.blocks = gr.Blocks(
            analytics_enabled=False, title=self.task.name, delete_cache=(FILE_EXPIRY_SECONDS, FILE_EXPIRY_SECONDS)
        )
        with self.blocks:
            self._create_layout()
            self._connect_events()

    def _create_layout(self) -> None:
        initial_values = {name: value for name, (_, value) in self.controls.items()}
        visible_values = select_visible_values(self.controls, initial_values)
        gr.HTML(f"<h1>{html.escape(self.task.name)}</h1>{_format_paragraph(self.task.purpose())}")
        with gr.Row(elem_id="layout"):
            with gr.Column(scale=3, elem_id="output-panel", min_width=280):
                with gr.Column(elem_id="result-area", min_width=0):  # of fixed height, so the controls never move
                    self.prompt = gr.HTML(_format_paragraph(self._format_prompt(visible_values)), elem_id="prompt")
                    self.result = gr.ImageSlider(
                        label="Before | After", elem_id="result", interactive=False, visible=False, buttons=[]
                    )
                with gr.Row():
                    button_options = {"size": "md", "min_width": 100}
                    self.download_button = gr.DownloadButton(
                        "Download", elem_id="download", variant="primary", interactive=False, **button_options
                    )
                    self.reset_button = gr.Button("Start over", elem_id="start-over", **button_options)
            with gr.Column(scale=2, elem_id="controls", min_width=280):
                for name, (control, initial_value) in self.controls.items():
                    self.containers[name] = gr.Column(visible=name in visible_values, min_width=0)
                    with self.containers[name]:
                        self.inputs[name] = _create_component(name, control, initial_value, self.uploads)
        self.result_directory = gr.State()

    def _connect_events(self) -> None:
        inputs = set(self.inputs.values())
        changes = [component.change for component in self.inputs.values()]
        containers = list(self.containers.values())
        outputs = {self.prompt, self.result, self.download_button, self.result_directory}
        gr.on(changes, self._update_visibility, inputs, containers, trigger_mode="always_last", **EVENT_OPTIONS)
        gr.on(changes, self._update_result, inputs | {self.result_directory}, outputs, **MODEL_EVENT_OPTIONS)
        initial_values = [component.value for component in self.inputs.values()]
        self.reset_button.click(lambda: initial_values, None, list(self.inputs.values()), **EVENT_OPTIONS)

    def _read_visible_values(self, payloads: Payloads) -> dict[str, Any]:
        values = {
            name: _parse_payload(*self.controls[name], payloads[component]) for name, component in self.inputs.items()
        }
        return select_visible_values(self.controls, values)

    def _update_visibility(self, payloads: Payloads) -> list[Any]:
        visible_values = self._read_visible_values(payloads)
        return [gr.update(visible=name in visible_values) for name in self.containers]

    def _update_result(self, payloads: Payloads) -> Iterator[Payloads]:
        """Disable the download while the model runs, then show the result or the reason why there is none."""
        yield {self.download_button: gr.update(value=None, interactive=False)}
        values = self._read_visible_values(payloads)
        directory = self.uploads.create_subdirectory()
        files = None
        prompt = ""
        try:
            files = self._translate_upload(values, directory)
        except IncompleteRequestError:
            prompt = self._format_prompt(values)
        except UnusableImage as error:
            prompt = self.uploads.format_error(error)
        except RunError as error:
            prompt = str(error)
        except Exception:  # the previous result must be cleared after any failure
            log.exception("A translation failed.")
            prompt = "The model failed on this image. The server's log has the details."
        previews = (files.input_preview, files.output_preview) if files else None
        download = str(files.download) if files else None
        yield {
            self.prompt: _format_paragraph(prompt),
            self.result: gr.update(value=previews, visible=files is not None),
            self.download_button: gr.update(value=download, interactive=files is not None),
            self.result_directory: directory,
        }
        if previous_directory := payloads[self.result_directory]:
            self.uploads.schedule_deletion(previous_directory)

    def _translate_upload(self, values: dict[str, Any], directory: Path) -> ResultFiles:
        if not values[INPUT_CONTROL]:
            raise IncompleteRequestError
        for name, value in values.items():
            if isinstance(self.controls[name][0], Upload):
                for path in value:
                    self.uploads.check_upload(path)
        options = self.task.read_controls({name: values[name] for name in self.task_controls if name in values})
        (upload,) = values[INPUT_CONTROL]
        with self.uploads.model_lock:
            return self.uploads.write_result(upload, self.translator(upload, **options), directory)

    def _format_prompt(self, values: dict[str, Any]) -> str:
        """Return the instruction for an incomplete request. It names the first empty upload control, if any."""
        for name, value in values.items():
            control, _ = self.controls[name]
            if isinstance(control, Upload) and not value:
                return f"Upload {'one or more images' if control.many else 'an image'} to “{control.label}”."
        return "Move a slider to see the change."


def _create_component(name: str, control: Control, initial_value: Any, uploads: UploadStore) -> Any:
    common = {"label": control.label, "elem_id": name, "interactive": True}
    match control:
        case Slider():
            return gr.Slider(
                control.minimum, control.maximum, initial_value, step=control.step, info=control.hint, **common
            )
        case Choice():
            return gr.Radio(list(control.choices), value=initial_value, **common)
        case Upload():
            return create_upload_box(name, control, uploads)
    return gr.Checkbox(initial_value, **common)


def _parse_payload(control: Control, initial_value: Any, payload: Any) -> Any:
    """Convert what the browser sent to the control's value. A slider's text field may be empty or out of range."""
    match control:
        case Slider():
            return initial_value if payload is None else min(max(payload, control.minimum), control.maximum)
        case Upload():
            return list_uploaded_paths(payload)
    return payload


def _format_paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>" if text else ""

"""The `serve` command."""

import logging
import os
import tempfile
from pathlib import Path
from threading import Event

from datamodules.utils.extras import get_install_command
from lightning_modules.callbacks.signals import register_stop_handler
from lightning_modules.cli.parser import parse_function_arguments
from lightning_modules.errors import RunError
from lightning_modules.inference import Translator
from lightning_modules.inference.cropping import Resolution
from lightning_modules.inference.web.uploads import MAX_UPLOAD_BYTES

log = logging.getLogger(__name__)

LOOPBACK_ADDRESS = "127.0.0.1"


def run_command(arguments: list[str]) -> None:
    """Parse the options of `serve_model`, and call it."""
    serve_model(**parse_function_arguments("serve", serve_model, arguments))


def serve_model(
    ckpt_path: str,
    port: int = 7860,
    align: bool = True,
    device: str | None = None,
    resolution: Resolution | None = None,
) -> None:
    """Serve a web page for a checkpoint's model until a stop signal.

    Args:
        ckpt_path: A checkpoint such as RUN/checkpoints/best.ckpt, a safetensors directory, or hf://USER/REPO.
        port: The page is at http://127.0.0.1:PORT. From another computer, forward that port over SSH.
        align: Detect each face and edit it in place, or crop an animal as in training. False only resizes.
        device: Such as cpu or cuda:1. By default, a GPU if there is one.
        resolution: For a two-domain model: detail, model or native, as in predict.
    """
    with tempfile.TemporaryDirectory(prefix="translation-gans-", ignore_cleanup_errors=True) as upload_directory:
        os.environ["GRADIO_TEMP_DIR"] = upload_directory  # read when Gradio is imported; only this user can open it
        os.environ["GRADIO_RUN_HISTORY"] = "False"  # or the browser keeps a record of each translation
        _run_server(
            Translator(ckpt_path, align, device=device, resolution=resolution), port, Path(upload_directory).resolve()
        )


def _run_server(translator: Translator, port: int, upload_directory: Path) -> None:
    try:
        import gradio
    except ImportError as error:
        raise RunError(f"The page needs Gradio. Run: {get_install_command('serve')}") from error
    from lightning_modules.inference.web.page import CSS, Page

    translator.check_face_detector()
    app = Page(translator, upload_directory).blocks
    stop_requested = Event()
    register_stop_handler(lambda *_: stop_requested.set())
    theme = gradio.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"])  # no web fonts
    try:
        app.launch(
            server_name=LOOPBACK_ADDRESS,
            server_port=port,
            share=False,
            max_file_size=MAX_UPLOAD_BYTES,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            footer_links=[],
            theme=theme,
            css_paths=CSS,
            quiet=True,
            prevent_thread_lock=True,
            _frontend=False,  # skips a request to the page itself, whose 3 s timeout fails on a busy machine
        )
    except OSError as error:
        raise RunError(f"Port {port} is in use. Choose another with --port.") from error
    log.info(f"Open http://{LOOPBACK_ADDRESS}:{port}. Ctrl-C stops the server, and deletes the uploaded images.")
    stop_requested.wait()
    app.close(verbose=False)

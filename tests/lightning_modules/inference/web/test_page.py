"""The page of `serve`, in a real browser."""

import os
import re
import shutil
import signal
import sys
import tempfile
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from portraits import Finder, draw_portrait
from real_faces import DlibFinder, load_astronaut
from support import TIMEOUT_SECONDS, find_free_port, run_cli, wait_until

from datamodules.faces import detection
from datamodules.synthetic.layouts import write_two_domains
from lightning_modules.inference import Translator
from lightning_modules.inference.web.uploads import UploadStore

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
DROP_SCRIPT = """(element, [name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    const options = {dataTransfer, bubbles: true, cancelable: true};
    return ["dragover", "drop"].every(type => !element.dispatchEvent(new DragEvent(type, options)));
}"""


class PageSession:
    """A browser page, its server's job, and a Translator of the same checkpoint for the expected outputs."""

    def __init__(self, page, server, translator):
        self.page = page
        self.server = server
        self.translator = translator
        expect(page.locator("#input-image .upload-hint")).to_be_visible()
        expect(page.locator("#controls input[type=range]").last).to_be_visible()
        self.initial_field_values = self.get_field_values()

    def upload_files(self, control, *files):
        with self.page.expect_file_chooser() as chooser:
            self.page.locator(f"#{control} .upload-add:not(:empty)").click()
        chooser.value.set_files(files)

    def drop_file(self, selector, path):
        """Drop a file on an element, and check that the page cancels the browser's default, which opens the file."""
        assert self.page.locator(selector).first.evaluate(DROP_SCRIPT, [path, list(Path(path).read_bytes())])

    def assert_thumbnails(self, control, *names):
        thumbnails = self.page.locator(f"#{control} img")
        wait_until(lambda: thumbnails.evaluate_all("all => all.map(image => image.alt)") == list(names))

    def get_control_positions(self):
        """Return the top of each control, relative to the document."""
        script = "all => all.map(element => Math.round(element.getBoundingClientRect().top + scrollY))"
        return self.page.locator("#controls .upload-box, #controls input[type=range]").evaluate_all(script)

    def get_field_values(self):
        script = "all => all.map(input => [input.type, input.value, input.checked])"
        return self.page.locator("#controls input").evaluate_all(script)

    def assert_start_over_resets_page(self):
        self.page.get_by_role("button", name="Start over").click()
        self.assert_message("Input image")
        self.assert_no_result()
        expect(self.page.locator("#controls img, .upload-error p")).to_have_count(0)
        wait_until(lambda: self.get_field_values() == self.initial_field_values)
        assert "Traceback" not in self.server.log.read_text()

    def assert_message(self, text, selector="#prompt"):
        """Wait for the message, and check that the page shows no command-line option, server path or exception."""
        expect(self.page.locator(selector)).to_contain_text(text)
        assert not re.search(r"--\w|/\w+/|\bError\b", self.page.inner_text("body"))

    def assert_result(self, path, **request):
        """Wait until the displayed image and the download both equal the Translator's output."""
        expected = np.asarray(self.translator(path, **request))

        def is_displayed():
            url = self.page.evaluate("[...document.querySelectorAll('#result img')].at(-1)?.src")
            response = url and self.page.request.get(url)
            return response and response.ok and np.array_equal(Image.open(BytesIO(response.body())), expected)

        wait_until(is_displayed)
        with self.page.expect_download() as download:
            self.page.locator("#download:enabled").click()
        assert download.value.suggested_filename == f"{Path(path).stem}-translated.png"
        assert np.array_equal(Image.open(download.value.path()), expected)

    def assert_no_result(self):
        expect(self.page.locator("#result img")).to_have_count(0)
        expect(self.page.locator("#download")).to_be_disabled()


def run_server(detector_class, *arguments):
    if detector_class:
        detection._load_face_alignment = lambda _device: detector_class()
    else:
        sys.modules["face_alignment"] = None
    Path("temporary").mkdir()
    tempfile.tempdir = str(Path("temporary").resolve())
    return run_cli("serve", *arguments)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser, jobs):
    """open_page(run_directory, detector_class=None): a PageSession at a phone's size, which may use only loopback."""
    page = browser.new_page(viewport={"width": 390, "height": 780})
    requested_hosts = set()
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    page.on("request", lambda request: requested_hosts.add(urlsplit(request.url).hostname))
    page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
    for seed, file_name in enumerate(["ann.png", "bob.heic", "a.png", "b.png", "c.png"]):
        draw_portrait((64, 64), (32, 32, 12 + 3 * seed), seed=seed).save(file_name)

    def start_session(run_directory, detector_class=None):
        checkpoint = Path(run_directory, "checkpoints/last.ckpt")
        port = find_free_port()
        align = detector_class is not None
        options = [f"--ckpt_path={checkpoint}", f"--port={port}", f"--align={align}"]
        server = jobs.start([detector_class, *options], function=run_server)
        wait_until(
            lambda: not server.processes[0].is_alive() or (server.log.exists() and "Open" in server.log.read_text())
        )
        page.goto(f"http://127.0.0.1:{port}")
        return PageSession(page, server, Translator(checkpoint, align=align))

    yield start_session
    page.close()
    assert requested_hosts <= {"127.0.0.1", None}


def test_page_follows_attribute_sliders_and_deletes_uploads_at_exit(open_page, trained):
    session = open_page(trained("stgan"))
    session.assert_message("Input image")
    Path("notes.jpg").write_text("not an image")
    Path("empty.jpg").touch()
    for file_name in ("notes.jpg", "empty.jpg"):
        session.upload_files("input-image", file_name)
        session.assert_message(f"{file_name} is not a JPEG", "#input-image .upload-error")
        expect(session.page.locator(".upload-error p")).to_have_count(1)
    session.upload_files("input-image", "ann.png")
    session.assert_message("Move a slider")
    expect(session.page.locator("#input-image .upload-error p")).to_have_count(0)

    label = session.translator.model.labels[-1]
    slider = session.page.locator("input[type=number]").last
    slider.fill("1")
    session.assert_result("ann.png", add=label)
    slider.fill("-99")
    session.assert_result("ann.png", remove={label: 1.5})
    slider.scroll_into_view_if_needed()
    for element in (slider, session.page.locator("#result")):
        expect(element).to_be_in_viewport(ratio=0.99)
    assert session.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    session.page.locator("#input-image").get_by_label("Remove ann.png").click()
    session.assert_no_result()
    session.upload_files("input-image", "bob.heic")
    session.assert_result("bob.heic", remove={label: 1.5})
    expect(session.page.locator("#input-image img")).to_have_js_property("naturalWidth", 64)

    next(Path("temporary").rglob("bob.heic")).unlink()  # as Gradio does when it expires
    slider.fill("1")
    session.assert_message("bob.heic is no longer on the server")
    session.assert_start_over_resets_page()

    assert list(Path("temporary").rglob("ann.png"))
    session.server.send_signal(signal.SIGTERM)
    session.server.finish()
    assert [path for path in Path("temporary").rglob("*") if path.is_file()] == []


def test_page_shows_reference_thumbnails_and_ignores_hidden_controls(open_page, trained):
    session = open_page(trained("funit"))
    references = ["a.png", "b.png", "bob.heic"]
    session.upload_files("input-image", "ann.png")
    session.assert_message("Images of the target class")
    Path("empty.jpg").touch()
    session.upload_files("reference", *references, "empty.jpg")
    session.assert_message("empty.jpg is not", "#reference .upload-error")
    session.assert_result("ann.png", reference=references)
    thumbnails = session.page.locator("#reference img")
    assert thumbnails.evaluate_all("images => images.map(image => image.naturalWidth)") == [64] * 3

    session.page.get_by_label("Blend with").check()
    expect(session.page.locator("#blend")).to_be_hidden()
    session.upload_files("second_reference", "c.png")
    session.page.get_by_label("number input for Blend weight").fill("1")
    session.assert_result("ann.png", reference=references, second_reference="c.png", blend=1)
    session.page.get_by_label("Blend with").uncheck()
    session.assert_result("ann.png", reference=references)

    session.assert_start_over_resets_page()
    session.page.get_by_label("Blend with").check()  # this box was hidden during the reset
    expect(session.page.locator("#second_reference .upload-hint")).to_be_visible()


def test_reference_box_stays_usable_when_filled(open_page, trained):
    session = open_page(trained("funit"))
    page = session.page
    initial_positions = session.get_control_positions()
    references = ["a.png", "b.png", "c.png", "bob.heic"]
    session.upload_files("input-image", "ann.png")
    session.upload_files("reference", *references)
    session.assert_result("ann.png", reference=references)
    assert session.get_control_positions() == initial_positions
    page.locator("#reference").evaluate("box => box.scrollIntoView({block: 'end'})")
    for thumbnail in page.locator("#reference img").all():
        expect(thumbnail).to_be_in_viewport(ratio=0.99)
        thumbnail.click()
    for name in ("Add", "Clear"):
        expect(page.locator("#reference").get_by_role("button", name=name)).to_be_visible()

    with Path("large.png").open("wb") as stream:
        stream.truncate(60 * 2**20)
    Path("notes.txt").write_text("not an image")
    for file_name, reason in {"large.png": "has 60 MB, and the limit is 50 MB.", "notes.txt": "is not a JPEG"}.items():
        session.upload_files("reference", file_name)
        session.assert_message(f"{file_name} {reason}", "#reference .upload-error")
        expect(page.locator(".upload-error p")).to_have_count(1)
        session.assert_thumbnails("reference", *references)

    markup_name = "<i>${1+1}{{label}} é.png"
    shutil.copy("ann.png", markup_name)
    session.drop_file("h1", "a.png")
    session.drop_file("#reference img", markup_name)
    session.assert_thumbnails("reference", *references, markup_name)
    expect(page.locator(".upload-error p")).to_have_count(0)
    page.get_by_label("Remove b.png").click()
    session.assert_result("ann.png", reference=["a.png", "c.png", "bob.heic", "ann.png"])
    session.drop_file("#input-image img", "b.png")
    session.assert_thumbnails("input-image", "b.png")
    page.locator("#reference").get_by_role("button", name="Clear").click()
    session.assert_message("Images of the target class")
    session.assert_no_result()


def test_upload_store_reads_only_its_own_directory(trained):
    Path("uploads").mkdir()
    draw_portrait((64, 64)).save("outside.png")
    store = UploadStore(Translator(trained("funit") / "checkpoints/last.ckpt"), Path("uploads").resolve())
    for path in ("outside.png", "uploads/../outside.png", "uploads"):
        assert "no longer on the server" in store.inspect_upload(path, "image.png")["error"]


def test_page_ignores_makeup_references_when_removing_makeup(open_page, trained, face_finder):
    session = open_page(trained("beautygan"), detector_class=Finder)
    draw_portrait((64, 64)).save("wall.png")
    session.upload_files("input-image", "ann.png")
    session.upload_files("reference", "wall.png")
    session.assert_message("No face was found in wall.png", "#reference .upload-error")
    session.assert_message("Makeup reference")
    session.upload_files("reference", "a.png")
    session.page.get_by_label("Take lips").check()
    session.upload_files("lips", "b.png")
    session.assert_result("ann.png", reference="a.png", lips="b.png")
    session.page.get_by_label("Remove makeup instead").check()
    session.assert_result("ann.png", remove_makeup=True)
    expect(session.page.locator("#reference, #lips")).to_have_count(0)
    session.assert_start_over_resets_page()
    session.upload_files("input-image", "ann.png")
    session.upload_files("reference", "b.png")
    session.assert_result("ann.png", reference="b.png")
    session.assert_start_over_resets_page()


def test_page_edits_a_real_face_in_place(open_page, trained, real_face_finder):
    session = open_page(trained("beautygan"), detector_class=DlibFinder)
    load_astronaut().save("astronaut.png")
    session.upload_files("input-image", "astronaut.png")
    session.upload_files("reference", "a.png")
    session.assert_message("No face was found in a.png", "#reference .upload-error")
    session.upload_files("reference", "astronaut.png")
    session.assert_result("astronaut.png", reference="astronaut.png")


def train_two_domain_model(cli, config_name):
    write_two_domains(Path("hair"), image_count=10)
    options = ["--data.root=hair", "--data.image_size=32", "--model.width=4", "--trainer.limit_val_batches=0"]
    options += ["--trainer.max_steps=1", "--trainer.default_root_dir=run"]
    cli("fit", f"--config=configs/small/{config_name}.yaml", *options)


def test_page_translates_in_the_selected_direction(open_page, cli):
    train_two_domain_model(cli, "cyclegan")
    session = open_page("run")
    session.upload_files("input-image", "ann.png")
    session.page.get_by_label("B to A").check()
    session.assert_result("ann.png", direction="BtoA")
    session.assert_start_over_resets_page()


def test_page_takes_a_style_from_a_seed_or_from_references(open_page, cli):
    train_two_domain_model(cli, "munit")
    session = open_page("run")
    session.upload_files("input-image", "ann.png")
    session.page.get_by_label("B to A").check()
    session.page.get_by_label("number input for Random style").fill("7")
    session.assert_result("ann.png", direction="BtoA", seed=7)
    session.upload_files("reference", "a.png")
    session.assert_result("ann.png", direction="BtoA", reference="a.png")
    expect(session.page.locator("#seed")).to_be_hidden()
    session.assert_start_over_resets_page()

"""hf://USER/REPO, through huggingface_hub and a loopback server that implements the Hub's download endpoint."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from huggingface_hub import constants
from PIL import Image
from support import run_cli

from lightning_modules.errors import RunError
from lightning_modules.inference import Translator

URI = "hf://user/animals"
FIRST_COMMIT = "a" * 40
SECOND_COMMIT = "b" * 40
IMAGE = Image.effect_noise((32, 32), 40)


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, remainder = self.path.partition("/resolve/")
        revision, _, file_name = unquote(remainder).rpartition("/")
        commit = self.server.revisions.get(revision, revision)
        files = self.server.files_by_commit.get(commit)
        if repository != "/user/animals":
            return self.send_headers(404, {"X-Error-Code": "RepoNotFound"})
        if files is None:
            return self.send_headers(404, {"X-Error-Code": "RevisionNotFound"})
        if file_name not in files:
            return self.send_headers(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = files[file_name]
        self.send_headers(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}, len(content))
        if self.command == "GET":
            self.server.downloaded_names.append(file_name)
            self.server.revisions |= self.server.revisions_after_download
            self.wfile.write(content)
        return None

    def do_GET(self):
        self.do_HEAD()

    def send_headers(self, status, headers, content_length=0):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": content_length}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def export_directory(trained, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    checkpoint = trained("funit") / "checkpoints/last.ckpt"
    assert run_cli("export", f"--ckpt_path={checkpoint}", "--format=safetensors", f"--output={directory}") == 0
    return directory


@pytest.fixture
def hub(export_directory, monkeypatch, tmp_path):
    """A server with one repository. huggingface_hub is pointed at it, with an empty cache and no token."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    files = {file.name: file.read_bytes() for file in export_directory.iterdir()} | {"model.py": b"raise SystemExit"}
    server.files_by_commit = {FIRST_COMMIT: files, SECOND_COMMIT: {"config.json": b"{}", "model.safetensors": b"0"}}
    server.revisions = {"main": FIRST_COMMIT, "refs/pr/1": FIRST_COMMIT, "other": SECOND_COMMIT}
    server.revisions_after_download = {}
    server.downloaded_names = []
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def translate_image(source):
    return Translator(source)(IMAGE, reference=IMAGE.rotate(90)).tobytes()


def test_translator_downloads_two_files_once_and_then_works_offline(hub, trained, monkeypatch):
    expected = translate_image(trained("funit") / "checkpoints/last.ckpt")
    for uri in (URI, f"{URI}/", f"{URI}@refs/pr/1", f"{URI}@{FIRST_COMMIT}"):
        assert translate_image(uri) == expected
    assert hub.downloaded_names == ["config.json", "model.safetensors"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert translate_image(URI) == expected
    shutil.rmtree("cache")
    with pytest.raises(RunError, match="not in the local cache"):
        Translator(URI)


def test_download_export_takes_both_files_from_one_commit(hub, export_directory):
    hub.revisions_after_download = {"main": SECOND_COMMIT}
    assert translate_image(URI) == translate_image(export_directory)


def test_commands_take_a_hub_uri(hub, cli, command, synthetic_root):
    IMAGE.save("in.png")
    cli("predict", f"--ckpt_path={URI}", "--input=in.png", "--reference=in.png", "--output=out")
    assert Image.open("out/in.png").tobytes() == Translator(URI)(IMAGE, reference=IMAGE).tobytes()
    scoring_options = ["--evaluation.backbone=null", "--evaluation.shots=[1]"]
    cli("test", f"--ckpt_path={URI}", f"--data.root={synthetic_root}/animal_faces", *scoring_options)
    assert json.loads(Path("animals-scores/report.json").read_text())["checkpoint"] == URI
    assert "no scores" not in cli("export", f"--ckpt_path={URI}", "--format=safetensors", "--output=copy")

    fit_options = [f"--init_from={URI}", "--trainer.limit_val_batches=0"]
    assert f"weights of {URI}" in cli(*command("funit", "run", 1, *fit_options))
    hub.files_by_commit.clear()
    shutil.rmtree("cache")
    assert "Resuming" in cli(*command("funit", "run", 2, *fit_options))


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("hf://user/missing", "does not exist, or is private"),
        (f"{URI}@v9", "no branch, tag or commit v9"),
        (f"{URI}@other", "not a checkpoint of this project"),
        ("hf://animals", "must have the form"),
        (f"{URI}/model.safetensors", "must have the form"),
        (f"{URI}@../main", "must have the form"),
        ("hf://user/a..b", "could not be downloaded"),
    ],
)
def test_export_names_the_fault_of_a_hub_uri(uri, expected, hub, cli):
    assert expected in cli("export", f"--ckpt_path={uri}", "--output=slim.ckpt", code=1)
    assert "model.safetensors" not in hub.downloaded_names


def test_download_export_names_a_missing_file(hub):
    del hub.files_by_commit[FIRST_COMMIT]["model.safetensors"]
    with pytest.raises(RunError, match=r"has no model\.safetensors"):
        Translator(URI)

"""`prepare --download`, against a loopback server that serves small archives in the real layouts."""

import hashlib
import io
import re
import shlex
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import PROJECT, assert_same_batches, load_checkpoint

from datamodules import AnimalFaces, CelebA
from datamodules.downloads import catalog, fetching
from datamodules.utils.errors import DataError

BREEDS = ["Abyssinian", "american_bulldog", "Maine_Coon", "pug", "shiba_inu"]
HEAD_ANNOTATION = (
    b"<annotation><object><name>cat</name>"
    b"<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>50</xmax><ymax>45</ymax></bndbox>"
    b"</object></annotation>"
)


class RangeRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/")
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.server.requests.append((name, start))
        if not self.server.supports_ranges:
            start = 0
        content = self.server.files.get(name, b"")
        if name not in self.server.files:
            self.send_response(404)
        else:
            self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : self.server.disconnect_offset])

    def log_message(self, *_):
        pass


class DownloadServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RangeRequestHandler)
        self.files = {}
        self.requests = []  # (file name, first requested byte)
        self.disconnect_offset = None
        self.supports_ranges = True

    def serve_dataset(self, name, files):
        """Serve `files`, and redirect the download `name` to them. Only the last URL of each file works."""
        self.files |= files
        download = catalog.DOWNLOADS[name]
        fetching.DOWNLOADS[name] = download._replace(files=tuple(map(self._redirect_file, download.files)))

    def _redirect_file(self, file):
        base_url = f"http://127.0.0.1:{self.server_port}"
        broken_urls = [f"{base_url}/moved"] * (len(file.urls) - 1)
        content = self.files[file.name]
        checksum = None
        if file.checksum:
            algorithm = file.checksum.partition(":")[0]
            checksum = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
        return file._replace(urls=(*broken_urls, f"{base_url}/{file.name}"), size=len(content), checksum=checksum)


@pytest.fixture
def server(monkeypatch):
    """A running DownloadServer. The real downloads are removed, so that no test can reach their hosts."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fetching, "DOWNLOADS", {})
    monkeypatch.setattr(fetching, "MAX_RETRIES", 0)
    server = DownloadServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def create_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def create_tar(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def create_png(gray_level):
    """Return a white image in which the box of HEAD_ANNOTATION has `gray_level`."""
    image = Image.new("RGB", (80, 60), "white")
    image.paste((gray_level,) * 3, (10, 5, 50, 45))
    stream = io.BytesIO()
    image.save(stream, "png")
    return stream.getvalue()


def create_pets_archives():
    """Return Oxford-IIIT Pet's archives with five images per breed. The fifth is a test image, and has no box."""
    names = [f"{breed}_{number}" for breed in BREEDS for number in range(1, 6)]
    test_names = [name for name in names if name.endswith("5")]
    training_names = [name for name in names if name not in test_names]
    images = {f"images/{name}.jpg": create_png(index) for index, name in enumerate(names)}
    images["images/Abyssinian_1.mat"] = b""
    annotations = {f"annotations/xmls/{name}.xml": HEAD_ANNOTATION for name in training_names}
    annotations |= {f"annotations/trimaps/{name}.png": create_png(0) for name in names}
    for split, split_names in (("trainval", training_names), ("test", test_names)):
        annotations[f"annotations/{split}.txt"] = "".join(f"{name} 1 1 1\n" for name in split_names).encode()
    return {"images.tar.gz": create_tar(images), "annotations.tar.gz": create_tar(annotations)}


def test_readme_commands_download_pets_and_train(server, cli, random_efficientnet):
    server.serve_dataset("pets", create_pets_archives())
    readme = (PROJECT / "README.md").read_text()
    commands = re.search(r"lightning_modules (.* --download pets).*\n.*lightning_modules (fit .*)", readme)
    prepare_line, fit_line = commands.groups()
    test_options = [
        f"--model.feature_weights={random_efficientnet}",
        "--evaluation.backbone=null",
        "--evaluation.judge=small",
        "--trainer.limit_val_batches=0",
        "--trainer.max_steps=1",
    ]
    prepare_arguments = [*shlex.split(prepare_line, comments=True), *test_options]
    fit_arguments = [*shlex.split(fit_line, comments=True), *test_options]

    # Before the download, `fit` suggests the README's command, with the paper's config.
    suggested_line = re.search(r"lightning_modules (prepare .*)", cli(*fit_arguments, code=1))[1]
    assert suggested_line == prepare_line.replace("configs/fast/funit-cpu.yaml", "configs/funit.yaml")
    output = cli(*prepare_arguments)
    assert "Terms: CC BY-SA 4.0" in output
    assert " 5 (has no head bounding box)" in output
    assert "as Oxford-IIIT Pet's heads: 12 train, 4 val, 4 test images" in cli(*fit_arguments)
    assert load_checkpoint("RUN")["global_step"] == 1


def test_pets_samples_are_head_boxes_labeled_by_breed(server):
    server.serve_dataset("pets", create_pets_archives())
    fetching.download_dataset("pets", Path("data"))
    data = AnimalFaces("data", image_size=32)
    for index, (file,) in enumerate(data.images.samples):
        breed, _, number = Path(file).stem.rpartition("_")
        assert data.all_classes[data.labels[index]] == breed
        assert np.unique(data.images[index]).tolist() == [5 * BREEDS.index(breed) + int(number) - 1]
    assert len(data.labels) == 20


def test_celeba_download_is_read_from_its_zip(server, synthetic_root):
    source = synthetic_root / "celeba"
    images = {f"img_align_celeba/{path.name}": path.read_bytes() for path in source.glob("*/*.jpg")}
    lists = {path.name: path.read_bytes() for path in source.glob("*.txt")}
    server.serve_dataset("celeba", lists | {"img_align_celeba.zip": create_zip(images)})
    fetching.download_dataset("celeba", Path("data"))
    assert_same_batches(CelebA("data", image_size=32), CelebA(str(source), image_size=32))


@pytest.mark.parametrize(
    ("name", "directories", "expected_classes"),
    [
        ("afhq", ["train/cat", "train/dog", "val/cat", "val/dog"], ["cat", "dog"]),
        ("horse2zebra", ["trainA", "trainB", "testA", "testB"], ["A", "B"]),
    ],
)
def test_download_extracts_zip_once_and_only_inside_its_directory(name, directories, expected_classes, server):
    files = {
        f"{name}/{directory}/{index}.jpg": create_png(9 * directory_index + index)
        for directory_index, directory in enumerate(directories)
        for index in range(3)
    }
    server.serve_dataset(name, {f"{name}.zip": create_zip(files | {"../../../../outside.txt": b""})})
    fetching.download_dataset(name, Path("nested/data"))
    server.requests.clear()
    fetching.download_dataset(name, Path("nested/data"))
    assert server.requests == []
    data = AnimalFaces("nested/data", image_size=32)
    assert data.classes == expected_classes
    assert len(data.labels) == 12
    assert not list(Path().rglob("*.zip"))
    assert not list(Path().rglob("outside.txt"))


def test_download_resumes_after_disconnect(server):
    payload = np.random.default_rng(0).bytes(2**21)
    server.serve_dataset("afhq", {"afhq.zip": create_zip({"afhq/large": payload})})
    server.disconnect_offset = 2**20 + 9
    with pytest.raises(DataError, match=r"(?s)afhq\.zip.*Repeat the command to resume"):
        fetching.download_dataset("afhq", Path("data"))
    assert not Path("data/afhq").exists()
    server.disconnect_offset = None
    fetching.download_dataset("afhq", Path("data"))
    assert Path("data/afhq/large").read_bytes() == payload
    _, resume_offset = server.requests[-1]
    assert resume_offset >= 2**19


def test_download_restarts_if_the_server_cannot_resume(server):
    payload = np.random.default_rng(0).bytes(2_000_000)
    server.serve_dataset("horse2zebra", {"horse2zebra.zip": create_zip({"horse2zebra/large.bin": payload})})
    server.disconnect_offset = 1_500_000
    with pytest.raises(DataError, match=r"horse2zebra\.zip"):
        fetching.download_dataset("horse2zebra", Path("data"))
    server.disconnect_offset = None
    server.supports_ranges = False
    fetching.download_dataset("horse2zebra", Path("data"))
    assert any(start for _, start in server.requests)
    assert Path("data/horse2zebra/large.bin").read_bytes() == payload


@pytest.mark.parametrize("name", ["afhq", "horse2zebra"])
def test_download_rejects_html_response(name, server):
    archive = create_zip({f"{name}/a": b"a"})
    server.serve_dataset(name, {f"{name}.zip": archive})
    server.files[f"{name}.zip"] = b"<html>Quota exceeded"
    with pytest.raises(DataError, match=rf"{name}\.zip: .*checksum"):
        fetching.download_dataset(name, Path("data"))
    server.files[f"{name}.zip"] = archive
    fetching.download_dataset(name, Path("data"))
    assert Path("data", name, "a").read_text() == "a"


def test_download_rejects_tar_with_path_traversal(server):
    archives = create_pets_archives() | {"images.tar.gz": create_tar({"../../../outside.txt": b""})}
    server.serve_dataset("pets", archives)
    with pytest.raises(DataError, match=r"images\.tar\.gz cannot be extracted safely"):
        fetching.download_dataset("pets", Path("data"))
    assert not list(Path().rglob("outside.txt"))


def test_download_checks_name_directory_and_disk_space_before_any_request(server, cli, monkeypatch):
    server.serve_dataset("pets", create_pets_archives())
    output = cli("prepare", "-c", "configs/stgan.yaml", "--download=pets", code=2)
    assert re.search("pets.*CelebA|CelebA.*pets", output)
    Path("occupied/pug").mkdir(parents=True)
    with pytest.raises(DataError, match=r"occupied .*such as pug.*--data\.root"):
        fetching.download_dataset("pets", Path("occupied"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9))
    with pytest.raises(DataError, match=r"MB of disk space.*--data\.root"):
        fetching.download_dataset("pets", Path("data"))
    assert server.requests == []

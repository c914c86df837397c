import json
import os
import re
import shutil
import signal
import sys
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

import nbformat
import onnxruntime
from nbclient import NotebookClient
from PIL import Image
from support import PROJECT, find_free_port, run_cli, wait_until


def test_own_paper_example_runs_through_every_command(jobs, synthetic_root):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (PROJECT / "docs/own-paper.md").read_text(), re.DOTALL))
    assert len(blocks["python"].splitlines()) < 150
    Path("colouriser.py").write_text(blocks["python"])
    Path("colouriser.yaml").write_text(blocks["yaml"])
    shutil.copytree(synthetic_root / "celeba", "runs/demo/data/celeba")
    *commands, serve = (line.split()[3:] for line in blocks["sh"].splitlines())
    printed = [jobs.run(command, function=_run_with_working_directory_on_path) for command in commands]
    assert "from step 20" in printed[1]
    report = json.loads(Path("runs/colour/report.json").read_text())
    assert (report["model"], report["step"], list(report["scores"])) == ("Colouriser", 40, ["error", "overall"])
    assert Image.open("coloured/000001.png").size == (32, 32)
    assert [each.name for each in onnxruntime.InferenceSession("colour.onnx").get_inputs()] == ["image"]

    server = jobs.start([*serve, f"--port={(port := find_free_port())}"], function=_run_with_working_directory_on_path)
    wait_until(lambda: not server.processes[0].is_alive() or (server.log.exists() and "Open" in server.log.read_text()))
    with urlopen(f"http://127.0.0.1:{port}/config") as page:
        assert b"Warmth" in page.read()
    server.send_signal(signal.SIGTERM)
    server.finish()


def _run_with_working_directory_on_path(*arguments):
    sys.path.insert(0, str(Path.cwd()))
    return run_cli(*arguments)


def list_anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_docs_link_to_existing_files_anchors_and_configs():
    broken = []
    for page in [*PROJECT.glob("*.md"), *(PROJECT / "docs").glob("*.md")]:
        text = page.read_text()
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
        broken += [name for name in re.findall(r"configs/[\w/-]+\.\w+", text) if not (PROJECT / name).exists()]
    assert broken == []


def test_reference_lists_names_that_exist():
    text = (PROJECT / "docs/reference.md").read_text().partition("## Checkpoint schema")[0]
    names = re.findall(r"^\| `([\w.]+)` \| ([^|]+) \|", text, re.MULTILINE)
    modules = [(module, cell) for module, cell in names if not module.startswith("model.")]
    assert modules
    for module, cell in modules:
        assert [name for name in re.findall(r"`(\w+)`", cell) if not hasattr(import_module(module), name)] == []


def test_quickstart_notebook_runs_and_shows_images():
    notebook = nbformat.read(PROJECT / "notebooks/quickstart.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = re.sub(r"_steps=\d+", "_steps=2", cell.source)
    NotebookClient(notebook, kernel_name="python3").execute(env=os.environ | {"PYTHONPATH": str(PROJECT)})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2


ATTRIBUTE_EDITOR = """
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_modules.attribute_editor import AttributeEditor


class Generator(nn.Linear):
    def forward(self, image, *conditions):
        return [image + nn.Linear.forward(self, each)[..., None, None] for each in conditions]


class Discriminator(nn.Linear):
    def forward(self, image):
        outputs = super().forward(image.mean((2, 3)))
        return outputs[:, 0], outputs[:, 1:]


class TintEditor(AttributeEditor):
    learning_rate = 1e-3

    def __init__(self, attributes: list[str], **kwargs):
        super().__init__(attributes, **kwargs)
        self.hold(Generator(len(attributes), 3), Discriminator(3, 1 + len(attributes)))

    def discriminator_losses(self, batch):
        return {"classification": binary_cross_entropy_with_logits(self.discriminator(batch.image)[1], batch.source)}

    def generator_losses(self, batch):
        (edited,) = self.generator(batch.image, batch.target - batch.source)
        return {"attribute": binary_cross_entropy_with_logits(self.discriminator(edited)[1], batch.target)}
"""


def test_attribute_editor_subclass_trains_and_scores_as_documented(jobs, synthetic_root):
    Path("tint.py").write_text(ATTRIBUTE_EDITOR)
    Path("tint.yaml").write_text(
        "model: {class_path: tint.TintEditor}\n"
        "data: {class_path: datamodules.CelebA, init_args: {image_size: 32, batch_size: 8, num_workers: 0}}\n"
        "evaluation: {judge: small, judge_steps: 2, backbone: null}\n"
        "trainer: {devices: 1, max_steps: 2, default_root_dir: run}\n"
    )
    jobs.run(["fit", "--import=tint.py", "--config=tint.yaml", f"--data.root={synthetic_root}/celeba"])
    jobs.run(["test", "--import=tint.py", "--config=run/config.yaml", "--ckpt_path=run/checkpoints/last.ckpt"])
    assert json.loads(Path("run/report.json").read_text())["model"] == "TintEditor"

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image
from support import PROJECT

from datamodules import CelebA
from datamodules.utils.errors import MissingCodecError
from datamodules.utils.extras import EXTRAS, FACE_ALIGNMENT


def test_install_commands_match_the_extras():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"]
    assert EXTRAS.keys() == declared.keys() - {"dev"}
    for extra, requirements in EXTRAS.items():
        assert set(requirements) <= {requirement.partition(";")[0] for requirement in declared[extra]}
    assert FACE_ALIGNMENT in (PROJECT / "Makefile").read_text()
    assert not any("heif" in requirement for requirement in project["dependencies"])


def test_install_commands_do_not_name_the_unpublished_package():
    patterns = ["*.md", "docs/*.md", "datamodules/**/*.py", "lightning_modules/**/*.py"]
    files = [file for pattern in patterns for file in PROJECT.glob(pattern)]
    assert [file.name for file in files if "install 'translation-gans[" in file.read_text()] == []


def test_read_image_works_without_pillow_heif():
    Image.new("RGB", (8, 8)).save("image.png")
    code = "import sys, pathlib; sys.modules['pillow_heif'] = None; from datamodules.images import read_image; "
    subprocess.run([sys.executable, "-c", code + "read_image(pathlib.Path('image.png'))"], check=True)


def test_data_module_rejects_heif_without_the_extra_instead_of_skipping_it(synthetic_root, monkeypatch):
    root = Path(shutil.copytree(synthetic_root / "celeba", "celeba"))
    Image.new("RGB", (64, 64)).save(root / "img_align_celeba/000009.jpg", "HEIF")
    monkeypatch.delitem(Image.OPEN, "HEIF")
    with pytest.raises(MissingCodecError, match=r"000009\.jpg.*pip install 'pillow-heif"):
        CelebA(str(root), image_size=32).setup("prepare")

import gc
import os
from functools import partial

import portraits
import pytest
import real_faces
import timm
import torch
from hypothesis import settings
from papers import build_paper_command
from support import BASELINES, DATA_DIRECTORIES, MODELS, Jobs, build_fit_command, run_cli, save_legacy
from torchvision.models import vgg

from datamodules.faces import detection
from datamodules.synthetic import layouts

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test reads the user's W&B login or writes to their caches."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_"))]:
        del os.environ[name]
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # noqa: PTH111
    os.environ.update(
        XDG_CACHE_HOME=str(home / "cache"),
        WANDB_CONFIG_DIR=str(home),
        WANDB_DATA_DIR=str(home),
        TORCH_HOME=str(home / "torch"),
        NETRC=str(home / "netrc"),
        WANDB_MODE="disabled",
        GRADIO_ANALYTICS_ENABLED="False",
        OMP_NUM_THREADS="1",
    )
    torch.set_num_threads(1)
    gc.freeze()  # or each collection walks all that the imports made


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = dict(os.environ)
    yield
    os.environ.clear()  # Lightning leaves its seed there
    os.environ.update(environment)
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def synthetic_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("synthetic")
    layouts.write_celeba(root / "celeba", count=60)
    layouts.write_animal_faces(root / "animal_faces", image_count=4)
    layouts.write_mt(root / "mt", image_count=20)
    layers = vgg.make_layers(vgg.cfgs["D"]).half()  # random, for tests that need only some features
    save_legacy({f"features.{key}": x for key, x in layers.state_dict().items()}, root / "random-vgg.pth")
    return root


@pytest.fixture(scope="session")
def random_efficientnet(tmp_path_factory):
    """A file of random weights, whose BatchNorm statistics keep the features from vanishing."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = timm.create_model("efficientnet_b0", bn_momentum=1.0)
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight.uniform_(0.2, 0.5), layer.bias.normal_(std=0.3)
        network(torch.randn(8, 3, 64, 64))
    torch.save(network.state_dict(), file := tmp_path_factory.mktemp("efficientnet") / "random.pth")
    return file


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture(params=MODELS + BASELINES)
def system(request):
    return request.param


@pytest.fixture(scope="session")
def command(synthetic_root):
    """command(name, directory, steps, *options): the arguments of a tiny `fit`."""
    return partial(build_fit_command, synthetic_root)


@pytest.fixture(scope="session")
def paper(synthetic_root):
    """Like `command`, but on the paper's own recipe."""
    return partial(build_paper_command, synthetic_root)


@pytest.fixture
def cli(capsys):
    """cli(*arguments, code=0): run the command line in this process, and return all it printed."""

    def run_command(*arguments, code=0):
        capsys.readouterr()
        returned = run_cli(*arguments)
        printed = "".join(capsys.readouterr())
        assert returned == code, printed
        return printed

    return run_command


@pytest.fixture(scope="session")
def trained(command, tmp_path_factory):
    """trained(name): the directory of a shared run of four steps. Tests must not train it further."""
    root = tmp_path_factory.mktemp("trained")

    def get_run_directory(name):
        if not (root / name).exists():
            assert run_cli(*command(name, root / name, 4)) == 0
        return root / name

    return get_run_directory


@pytest.fixture
def data_root(synthetic_root, name):
    return synthetic_root / DATA_DIRECTORIES[name]


@pytest.fixture
def jobs(tmp_path):
    jobs = Jobs(tmp_path)
    yield jobs
    jobs.kill_all()


@pytest.fixture
def face_finder(monkeypatch):
    """face-alignment's weights cannot be assumed, so its stand-in finds the faces that `portraits` draws."""
    monkeypatch.setattr(detection, "_load_face_alignment", lambda _device: portraits.Finder)
    detection.load_face_detector.cache_clear()
    yield
    detection.load_face_detector.cache_clear()


@pytest.fixture
def real_face_finder(monkeypatch):
    """dlib finds real faces, with the same 68 landmarks as face-alignment."""
    if not real_faces.LANDMARK_MODEL.exists() and not os.environ.get("CI"):
        pytest.skip("needs Debian's libdlib-data")
    monkeypatch.setattr(detection, "_load_face_alignment", lambda _device: real_faces.DlibFinder())
    detection.load_face_detector.cache_clear()
    yield
    detection.load_face_detector.cache_clear()

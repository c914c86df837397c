"""Install commands for the optional dependencies. They name the packages, because this project is not on PyPI."""

import shlex

# Must match the optional dependencies in pyproject.toml.
EXTRAS = {
    "faces": ["numba>=0.61,<1", "packaging>=24", "scikit-image>=0.25,<1", "scipy>=1.13,<2", "tqdm>=4.66,<5"],
    "heif": ["pillow-heif>=1.1,<2"],
    "onnx": ["onnx>=1.18,<2", "onnxruntime>=1.22,<2", "onnxscript>=0.5,<1"],
    "serve": ["gradio>=6.34,<7"],
    "tensorflow": ["tensorflow>=2.18,<3"],
    "video": ["av>=19,<20"],
}
# Installed with --no-deps: it requires opencv-python, which overwrites the headless OpenCV and needs libGL.
FACE_ALIGNMENT = "face-alignment>=1.5,<1.6"


def get_install_command(extra: str) -> str:
    """Return the shell command that installs the packages of `extra`."""
    command = f"pip install {shlex.join(EXTRAS[extra])}"
    return f"{command} && pip install --no-deps '{FACE_ALIGNMENT}'" if extra == "faces" else command

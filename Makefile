PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Without its opencv-python, which would overwrite the headless OpenCV. The `faces` extra has its other requirements.
INSTALL_FACE_ALIGNMENT := $(BIN)/pip install --quiet --no-deps 'face-alignment>=1.5,<1.6'

.PHONY: demo test test-gpu gpu-report

demo: .venv/.installed
	$(BIN)/python -m lightning_modules demo

test: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal -m "not gpu"

test-gpu: .venv/.installed-dev
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no GPU.')"
	$(BIN)/pytest -n 4 -m gpu

gpu-report: test-gpu
	$(BIN)/python -m lightning_modules.cli.gpu_report

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[faces]"
	$(INSTALL_FACE_ALIGNMENT)
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(INSTALL_FACE_ALIGNMENT)
	touch $@ .venv/.installed

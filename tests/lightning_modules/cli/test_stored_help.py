"""`COMMAND --help` prints a stored page, which must be what the command's parser would print."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import pytest

from lightning_modules.cli import parser
from lightning_modules.cli.help import STORED_PAGES_FILE
from lightning_modules.cli.main import COMMANDS


def write_parser_pages():
    pages = {}
    parser.format_page = json.dumps
    for command in COMMANDS:
        with redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit):
            import_module(f"lightning_modules.cli.commands.{command}").run_command(["--help"])
        pages[command] = json.loads(output.getvalue())
    Path("pages.json").write_text(json.dumps(pages, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def test_stored_help_matches_the_parsers(jobs):
    jobs.run([], function=write_parser_pages)  # a new process, since other tests' models add options to `predict`
    expected = Path("pages.json").read_text(encoding="utf-8")
    if os.environ.get("UPDATE_HELP"):
        STORED_PAGES_FILE.write_text(expected, encoding="utf-8")
    assert STORED_PAGES_FILE.read_text(encoding="utf-8") == expected, "Run UPDATE_HELP=1 pytest -k stored_help"


def test_command_help_does_not_import_pytorch():
    script = "import sys; from lightning_modules.cli.main import main; main(['fit', '-h']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "--init_from" in words
    assert "torch" not in words

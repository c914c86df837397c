"""The entry point of `python -m lightning_modules`."""

import sys

from lightning_modules.cli.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Starts the `marquet` command, which is a program inside this package."""

import os
import sys
from pathlib import Path


def main() -> None:
    # The command hands its Python subcommands back to this interpreter.
    environment = {**os.environ, "MARQUET_PYTHON": sys.executable}
    os.execve(Path(__file__).with_name("bin") / "marquet", ["marquet", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()

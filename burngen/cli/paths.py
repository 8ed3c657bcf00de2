"""Paths on the command line."""

import os
from pathlib import Path


def user_path(text: str) -> Path:
    """`~` is the home folder. A shell leaves it as it is in quotes, and after `--output=`."""
    return Path(os.path.expanduser(text))

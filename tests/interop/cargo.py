"""Builds Rust with pinned versions, in one folder. The benchmarks use this too, without pytest."""

import json
import os
import re
import subprocess
from pathlib import Path

JUDGE = Path(__file__).parent / "judge"
# One folder for every crate that the tests build, so that each Burn is compiled once.
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or JUDGE / "target").absolute()
WORKSPACES = dict.fromkeys(["0.18", "0.19", "0.20", "0.21"], JUDGE) | {"0.22": JUDGE / "v22"}


def output_of(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise ProgramError(f"{' '.join(map(str, command))}\n{done.stderr}")
    return done.stdout


class ProgramError(Exception):
    """Cargo or Burn failed. The message has the command and what it printed."""


def write_lock(folder, workspace=WORKSPACES["0.22"]):
    """Give the crate in `folder` a Cargo.lock with the versions of `workspace`.

    Cargo.pins fixes every version and checksum, and leaves it to cargo to name its registry.
    """
    metadata = output_of(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=workspace)
    source = json.loads(metadata)["packages"][0]["dependencies"][0]["source"]
    pins = (workspace / "Cargo.pins").read_text()
    lock = re.sub(r"^(?=checksum = )", f'source = "{source}"\n', pins, flags=re.MULTILINE)
    (folder / "Cargo.lock").write_text(lock)

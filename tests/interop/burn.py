"""Builds and runs the Rust programs in judge/."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from tests.record.models import recorder_for

JUDGE = Path(__file__).parent / "judge"
# One folder for every crate that the tests build, so that each Burn is compiled once.
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or JUDGE / "target").absolute()
WORKSPACES = dict.fromkeys(["0.18", "0.19", "0.20", "0.21"], JUDGE) | {"0.22": JUDGE / "v22"}


def need_cargo():
    if shutil.which("cargo") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cargo is not installed")


def _output(command, **options):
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
    metadata = _output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=workspace)
    source = json.loads(metadata)["packages"][0]["dependencies"][0]["source"]
    pins = (workspace / "Cargo.pins").read_text()
    lock = re.sub(r"^(?=checksum = )", f'source = "{source}"\n', pins, flags=re.MULTILINE)
    (folder / "Cargo.lock").write_text(lock)


class Judges(dict):
    """A `Burn` for each version in WORKSPACES, compiled when it is first asked for."""

    def __missing__(self, version):
        workspace, name = WORKSPACES[version], f"judge-v{version[2:]}"
        write_lock(workspace, workspace)
        command = ["cargo", "build", "--locked", "--package", name, "--target-dir", TARGET]
        _output(command, cwd=workspace)
        self[version] = Burn(TARGET / "debug" / name)
        return self[version]


@dataclass(frozen=True)
class File:
    """A file as Burn's recorders see it."""

    stem: Path
    format: str
    precision: str = "full"

    @property
    def path(self):
        return Path(f"{self.stem}.{self.format}")

    def recorder(self, version="0.18"):
        """Ours, for a file that this version of Burn is to read."""
        recorder = recorder_for(self.path, self.precision)
        return replace(recorder, burn=version) if hasattr(recorder, "burn") else recorder


@dataclass(frozen=True)
class Burn:
    """Call it with the words that judge/src/main.rs describes. Gives the outputs of `run`."""

    program: Path

    def __call__(self, *actions):
        return arrays(json.loads(self.text(*actions) or "{}"))

    def text(self, *actions):
        words = [self.program]
        for word in actions:
            words += [word.format, word.precision, word.stem] if isinstance(word, File) else [word]
        return _output(words, env=os.environ | {"RUST_BACKTRACE": "0"})


def arrays(outputs):
    return {
        name: np.array(output["values"], "float32").reshape(output["shape"])
        for name, output in outputs.items()
    }

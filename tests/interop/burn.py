"""Builds and runs the Rust programs in judge/."""

import json
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from tests.interop.cargo import TARGET, WORKSPACES, output_of, write_lock
from tests.record.models import recorder_for


def need_cargo():
    if shutil.which("cargo") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cargo is not installed")


class Judges(dict):
    """A `Burn` for each version in WORKSPACES, compiled when it is first asked for."""

    def __missing__(self, version):
        workspace, name = WORKSPACES[version], f"judge-v{version[2:]}"
        write_lock(workspace, workspace)
        command = ["cargo", "build", "--locked", "--package", name, "--target-dir", TARGET]
        output_of(command, cwd=workspace)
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
        return output_of(words, env=os.environ | {"RUST_BACKTRACE": "0"})


def arrays(outputs):
    return {
        name: np.array(output["values"], "float32").reshape(output["shape"])
        for name, output in outputs.items()
    }

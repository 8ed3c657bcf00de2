"""Builds and runs the Rust programs in judge/."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

JUDGE = Path(__file__).parent / "judge"


def _output(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise ProgramError(f"{' '.join(map(str, command))}\n{done.stderr}")
    return done.stdout


class ProgramError(Exception):
    """Cargo or Burn failed. The message has the command and what it printed."""


def _write_lock():
    """Cargo.pins fixes every version and checksum, and leaves it to cargo to name its registry."""
    metadata = _output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=JUDGE)
    source = json.loads(metadata)["packages"][0]["dependencies"][0]["source"]
    pins = (JUDGE / "Cargo.pins").read_text()
    lock = re.sub(r"^(?=checksum = )", f'source = "{source}"\n', pins, flags=re.MULTILINE)
    (JUDGE / "Cargo.lock").write_text(lock)


def build():
    """Compile both programs. Gives a `Burn` for "0.18" and one for "0.21"."""
    _write_lock()
    messages = _output(
        ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"], cwd=JUDGE
    )
    programs = [json.loads(line).get("executable") for line in messages.splitlines()]
    return {f"0.{Path(path).stem[-2:]}": Burn(path) for path in programs if path}


@dataclass(frozen=True)
class File:
    """A file as Burn's recorders see it."""

    stem: Path
    format: str
    precision: str = "full"

    @property
    def path(self):
        return Path(f"{self.stem}.{self.format}")


@dataclass(frozen=True)
class Burn:
    """Call it with the words that judge/src/main.rs describes. Gives the outputs of `run`."""

    program: str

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

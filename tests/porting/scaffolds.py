"""Running and judging what `burngen scaffold` writes."""

import subprocess
import sys
import types
from collections import Counter

import numpy as np

import burngen as bg
from burngen.record import load_tensors
from burngen.scaffold.source import scaffold
from tests.codegen.project import ROOT


def scaffolded(path, key=None):
    """The scaffold of a file as a Python module, with its `text`."""
    made = types.ModuleType("scaffolded")
    made.text = scaffold(str(path), key)
    exec(compile(made.text, f"<scaffold of {path}>", "exec"), vars(made))
    return made


def assert_holds_every_value(model, path):
    """However the tensors are named, fused or transposed, the model has the file's numbers."""

    def census(arrays):
        values = np.concatenate([np.asarray(array, np.float64).ravel() for array in arrays])
        return np.sort(values)

    stored = (v for name, v in load_tensors(path).items() if "num_batches_tracked" not in name)
    np.testing.assert_array_equal(census(model.state_dict().values()), census(stored))


def class_counts(model):
    """How many modules of each class a model has."""
    return Counter(type(one).__name__ for _, one in bg.named_modules(model))


def assert_passes(folder, *checks):
    """Run each check, such as "ruff check", on a folder with the project's settings."""
    for check in checks:
        command = [sys.executable, "-m", *check.split(), str(folder)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

"""A user's project on disk, and the ways to run burngen and Python on it."""

import contextlib
import importlib
import io
import os
import subprocess
import sys
import tempfile
import textwrap
import tokenize
from pathlib import Path
from typing import NamedTuple

from burngen.cli import main

ROOT = Path(__file__).resolve().parents[2]
HEAD = "from burngen import Module, Param, module\n"
NET = HEAD + "\n\n@module\nclass Net(Module):\n    weight: Param\n"


class Result(NamedTuple):
    status: int
    out: str
    err: str


def burngen(*argv):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(arg) for arg in argv])
        except SystemExit as stop:
            status = stop.code
    return Result(status, out.getvalue(), err.getvalue())


def generate_source(path):
    """The text of the copy that `burngen gen` makes of one Python file."""
    with tempfile.TemporaryDirectory() as folder:
        result = burngen("gen", path, "-o", folder)
        assert (result.status, result.err) == (0, "")
        data = Path(folder, path.name).read_bytes()
    return data.decode(tokenize.detect_encoding(iter(data.splitlines(True)).__next__)[0])


def python(*argv, cwd=None, **options):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, *map(str, argv)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, **options)


@contextlib.contextmanager
def imported(folder, name):
    """Import a module from `folder`, and forget it and its neighbours afterwards."""
    before, bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield importlib.import_module(name)
    finally:
        new = {key: sys.modules[key] for key in sys.modules.keys() - before}
        for key in [key for key, module in new.items() if str(folder) in repr(module)]:
            del sys.modules[key]
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = bytecode


class Project:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            is_text = isinstance(content, str)
            path.write_bytes(textwrap.dedent(content).lstrip("\n").encode() if is_text else content)

    def read(self, name):
        return (self.root / name).read_bytes()

    def tree(self, folder="."):
        """The content of each file below a folder, and None for each folder."""
        top = self.root / folder
        return {
            path.relative_to(top).as_posix(): path.read_bytes() if path.is_file() else None
            for path in top.rglob("*")
        }

    def gen(self, *argv):
        result = burngen("gen", *argv)
        assert (result.status, result.err) == (0, "")
        return result

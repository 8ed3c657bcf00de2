"""A port's two files: written together, read back, and never replaced once they have changed."""

from __future__ import annotations

import hashlib
import io
import linecache
import re
import sys
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from burngen import atomic, record
from burngen.errors import ArgumentError, BurngenError
from burngen.record.faults import plain

_STAMP = "# burngen port replaces no file that has changed: {} {}\n"
_STAMPED = re.compile(f"(.*\n)\n\n{_STAMP.format('([0-9a-f]+)', '([0-9a-f]+)')}", re.DOTALL)


def check_free(path: Path, weights: str | None = None) -> None:
    """Raise unless each file is absent or as a port left it. Without `weights`, only the source.

    `weights` is the checksum of the new ones, which may replace their equals.
    """
    data = path.read_bytes() if path.exists() else b""
    text = data.replace(b"\r\n", b"\n").decode(errors="replace")
    match = _STAMPED.fullmatch(text)
    if text and not (match and _checksum(match[1].encode()) == match[2]):
        raise _refusal(path)
    if weights is not None and (beside := path.with_suffix(".bpk")).exists():
        try:
            found = _weights_checksum(beside)
        except BurngenError:
            found = ""
        if found not in (weights, match and match[3]):
            raise _refusal(beside)


def write(path: Path, text: str, model: Any) -> None:
    data = io.BytesIO()
    model.save_file(data, record.BurnpackFileRecorder())
    data.seek(0)
    check_free(path, weights := _weights_checksum(data))
    stamp = _STAMP.format(_checksum(text.encode()), weights)
    with atomic.Batch() as batch:
        with batch.open(path.with_suffix(".bpk")) as file:
            file.write(data.getbuffer())
        with batch.open(path) as file:
            file.write(f"{text}\n\n{stamp}".encode())


def imported(path: Path, text: str | None = None) -> Any:
    """The port as a Python module. It runs from its text, so no cache of an older one is used."""
    source = decode_source(path.read_bytes()) if text is None else text
    module = ModuleType(f"_burngen_port_{_checksum(f'{path}{source}'.encode())}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    linecache.checkcache(str(path))
    exec(compile(source, path, "exec"), vars(module))
    return module


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _weights_checksum(file: Any) -> str:
    """Of the values alone, since each file has new ids."""
    digest = hashlib.sha256()
    for name, array in record.load_tensors(file).items():
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()[:12]


def _refusal(path: Path) -> ArgumentError:
    return ArgumentError(
        f"{plain(path, 1000)}: the file exists, and may hold your own work. Name a new file, or "
        "delete this one. To compare a draft that you have edited with PyTorch, pass --check."
    )

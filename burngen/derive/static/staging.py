"""Writing several files, so that a failure leaves all of them as they were."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from burngen.derive.static.source import fault


def write_all(files: Mapping[Path, tuple[bytes, int]], *, exact_mode: bool = False) -> None:
    """Write each file's data beside it, and then rename them all into place.

    The umask applies to each file's mode, unless that is `exact_mode`.
    """
    staged = {path: path.with_name(f".{uuid.uuid4().hex}.tmp") for path in files}
    with contextlib.ExitStack() as undo:
        for path, (data, mode) in files.items():
            try:
                for folder in reversed([one for one in path.parents if not one.exists()]):
                    folder.mkdir()
                    undo.callback(folder.rmdir)
                staged[path].touch(mode & 0o777, exist_ok=False)
                undo.callback(staged[path].unlink)
                staged[path].write_bytes(data)
                if exact_mode:
                    os.chmod(staged[path], mode & 0o7777)
            except OSError as error:
                raise fault(path, f"cannot write this file: {error.strerror}.") from None
        undo.pop_all()
    try:
        for path, temporary in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)

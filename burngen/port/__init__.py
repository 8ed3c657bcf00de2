"""From a live `torch.nn.Module` to `@module` classes that are compared with it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from burngen.errors import ArgumentError, PortError

__all__ = ["from_torch"]


def from_torch(
    module: Any,
    path: str | os.PathLike[str],
    inputs: Any,
    *,
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
    method: str | Sequence[str] = "forward",
) -> Path:
    """Write a PyTorch module as burngen classes, with its weights in a `.bpk` file beside them.

    It runs a copy of the module, and returns the path once the port has matched it. Otherwise the
    draft is written all the same, and a `bg.BurngenError` lists the lines that are left to you, or
    names the first layer that differs. A file that you have changed is never replaced.

    The trials shuffle the example's floats and draw them three times as wide, make each dynamic
    axis larger and smaller, leave out each optional input, flip each flag, run your classes in
    training mode, and move each weight by a tenth. Both sides draw the same random numbers. Where
    PyTorch's own results move past the tolerances when its weights change by a millionth, those
    grow, up to 2% for outputs and 10% for gradients.

    An attribute that `forward` assigns becomes a field that it assigns, which an export refuses.
    `cross_entropy` gives 0, not nan, if every target is ignored.

    Args:
        module: A `torch.nn.Module` whose classes have source.
        path: The `.py` file. Its `load()` gives the model.
        inputs: An example, as in `export.to_onnx`. It may hold PyTorch's tensors.
        dynamic: The axes whose size may vary, as in `export.to_onnx`.
        method: The method to port, or several.
    """
    require_torch()
    from burngen.port import draft

    outcome = draft.write(module, Path(path), inputs, dynamic, method)
    if outcome.faults:
        raise PortError(outcome.report(Path(path)))
    return Path(path)


def require_torch() -> None:
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise ArgumentError(
            f"A port runs the model in PyTorch, which cannot be imported ({error}): "
            "pip install torch. The file that it writes needs none."
        ) from None

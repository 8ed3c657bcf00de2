"""Adding the layer's name and path to an error from `forward`. A layer does not know its path."""

from __future__ import annotations

import re
import traceback
from types import FrameType
from typing import Any

from burngen.containers import join
from burngen.core import tree
from burngen.core.display import printable
from burngen.core.schema import is_module
from burngen.errors import BurngenError, DeviceError, DTypeError, IndexingError, ShapeError

_INPUT_ERRORS = (ShapeError, DTypeError, DeviceError, IndexingError)


def name_the_layer(error: Exception) -> None:
    """Say where in the model `error` arose, from the modules that the running methods belong to."""
    trace = error.__traceback__
    if trace is None or isinstance(error, RecursionError) or "_bg_is_located" in vars(error):
        return
    vars(error)["_bg_is_located"] = True
    callers = list(traceback.walk_stack(trace.tb_frame))[::-1]
    chain = []
    for frame, _ in (*callers, *traceback.walk_tb(trace)):
        code = frame.f_code
        if code.co_argcount and is_module(first := frame.f_locals.get(code.co_varnames[0])):
            chain.append((first, frame))
    layer = next((module for module, frame in chain if _answers_for_input(module, frame)), None)
    if layer is not None and isinstance(error, _INPUT_ERRORS):
        complaint = re.sub(r"^\w+: ", "", str(error))
        error.args = (f"{type(layer).__name__}: {complaint}",)
    modules = list({id(module): module for module, _ in chain}.values())
    try:
        places = (_place(modules[start], modules[start + 1 :]) for start in range(len(modules)))
        place = next(filter(None, places), None)
    except (BurngenError, AttributeError):  # A module that is unsound or half built has no paths.
        return
    if place and isinstance(error, BurngenError) and len(error.args) == 1:
        error.args = (f"{error.args[0]}\n{place}",)
    elif place:
        error.add_note(place)


def _answers_for_input(module: Any, frame: FrameType) -> bool:
    """Whether `frame` runs a built-in `forward(self, x)`, so that "conv2d:" should read "Conv2d:".

    Such a layer leaves the checks of its input to its operations, and so pays for no second one.
    """
    code, is_ours = frame.f_code, frame.f_globals.get("__name__", "").startswith("burngen.")
    takes_one = code.co_name == "forward" and code.co_argcount + code.co_kwonlyargcount == 2
    return is_ours and takes_one and not hasattr(type(module), "_passes_errors_on")


def _place(root: Any, called: list[Any]) -> str | None:
    """Going from caller to callee gives the path that was taken, even to a tied layer."""
    path, holder = "", root
    for module in called:
        step = next((at for at, one, _ in tree.walk(holder) if one is module), None)
        if step:
            path, holder = join(path, step), module
    if not path:
        return None
    return f"In the layer {printable(path)} ({type(holder).__name__}) of {type(root).__name__}."

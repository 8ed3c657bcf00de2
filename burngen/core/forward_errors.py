"""Adding the layer's path to an error from `forward`. A layer does not know its own path."""

from __future__ import annotations

import traceback
from typing import Any

from burngen.containers import join
from burngen.core import tree
from burngen.core.display import printable
from burngen.core.schema import is_module
from burngen.errors import BurngenError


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
            chain.append(first)
    modules = list({id(module): module for module in chain}.values())
    try:
        places = (_place(modules[start], modules[start + 1 :]) for start in range(len(modules)))
        place = next(filter(None, places), None)
    except (BurngenError, AttributeError):  # A module that is unsound or half built has no paths.
        return
    if place and isinstance(error, BurngenError) and len(error.args) == 1:
        error.args = (f"{error.args[0]}\n{place}",)
    elif place:
        error.add_note(place)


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

"""What acts on a PyTorch model from outside its methods, and so is missing from a port.

The proof shows that only on the inputs that it tries, where a clamp, for one, may change nothing.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any

from burngen.port import layers
from burngen.port.mutation import tensors_of
from burngen.port.source import Source, is_installed, place
from burngen.port.tidy import Left
from burngen.port.trials import Trial, run


def mode_problems(model: Any) -> list[ast.stmt]:
    """Put the model in inference. Gives lines that raise where a part does not follow its mode."""

    def others(training: bool) -> list[str]:
        return [path for path, one in model.named_modules() if one.training != training]

    frozen = others(True) if model.training else []
    model.train()
    frozen += others(True)
    model.eval()
    found: list[ast.stmt] = []
    if training := others(False):
        reason = f"eval() leaves {training[0] or 'it'} in training. Call its train()"
        found.append(_problem(model.train, reason))
    if frozen:
        reason = f"{frozen[0]} stays in inference while the rest trains. Freeze it"
        line = _problem(model.train, reason)
        line.is_needed = False
        found.append(ast.If(ast.Name("self.training"), [line], []))
    return found


def watch_hooks(model: Any) -> dict[str, Left]:
    """A dict that gets a line for each module whose hook changes a value. No port has hooks."""
    found: dict[str, Left] = {}

    def watched(path: str, hook: Any) -> Callable[..., Any]:
        def call(module: Any, *values: Any) -> Any:
            tensors = tensors_of([values, vars(module).get("weight")])
            before = [(id(one), one._version) for one in tensors]
            result = hook(module, *values)
            after = [(id(x), x._version) for x in tensors_of([values, vars(module).get("weight")])]
            if result is not None or before != after:
                reason = f"a hook changes a value of {path or 'the model'}. Put that in forward"
                found[path] = _problem(hook, reason)
            return result

        return call

    for path, module in model.named_modules():
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            own = {key: x for key, x in hooks.items() if x is not layers.weight_norm(module)}
            hooks.update({key: watched(path, hook) for key, hook in own.items()})
    return found


def _problem(function: Any, reason: str) -> Left:
    line, code = Left(), getattr(function, "__code__", None)
    line.place = place(code.co_filename, code.co_firstlineno) if code else type(function).__name__
    line.reason, line.text, line.is_needed = reason, [], True
    return line


def changing_wrappers(model: Any, trial: Trial, sources: Collection[Source]) -> list[str]:
    """The user's decorators and `__call__`s that return other tensors than the code inside them."""
    found: dict[str, None] = {}
    waiting: dict[FrameType, object] = {}
    spans = [(one.file, one.tree.lineno, one.tree.end_lineno or 0) for one in sources]

    def is_ported(frame: FrameType) -> bool:
        file, line = frame.f_code.co_filename, frame.f_lineno
        return any(file == own and first <= line <= last for own, first, last in spans)

    def listen(frame: FrameType, event: str, result: Any) -> None:
        if event != "return" or not (frame in waiting or is_ported(frame)):
            return
        dense = (x for x in tensors_of(result) if not x.is_sparse)
        tensors = [(x.data_ptr(), x.shape, x._version) for x in dense]
        if waiting.pop(frame, tensors) != tensors:
            found[place(frame.f_code.co_filename, frame.f_code.co_firstlineno)] = None
        outer = frame.f_back
        while outer and outer.f_code is not run.__code__ and is_installed(outer.f_code.co_filename):
            outer = outer.f_back
        if outer and tensors and outer.f_code is not run.__code__ and not is_ported(outer):
            waiting[outer] = tensors

    previous = sys.getprofile()
    sys.setprofile(listen)
    try:
        run(model, trial)
    finally:
        sys.setprofile(previous)
    reason = "this changes the result of the method that it wraps. Put that in the method."
    return [f"{one}: {reason}" for one in found]

"""The steps of a port, in order: observe, translate, write, prove."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from burngen.backend import use_backend
from burngen.errors import ArgumentError
from burngen.export.dynamic import Dynamic, covers
from burngen.port import files, text
from burngen.port.observe import Observer
from burngen.port.omissions import changing_wrappers, mode_problems, watch_hooks
from burngen.port.private_copy import private_copy
from burngen.port.proof import Difference, Proof
from burngen.port.structure import Structure
from burngen.port.trials import EXAMPLE, Trial, example_of, running, same_noise, trials_of
from burngen.port.units import class_of
from burngen.port.values import Untranslatable
from burngen.port.weights import frozen_globs, transferred
from burngen.record.faults import plain

_ADVICE = "Finish it by hand, and then compare it again with `burngen port --check`."


@dataclass(frozen=True)
class Outcome:
    """How a port went.

    Attributes:
        faults: Why it does not match PyTorch, if it does not.
        unused: The lines that are left to the user, and that no compared call reaches.
    """

    faults: list[str]
    unused: list[str]

    def report(self, subject: object, advice: str = _ADVICE) -> str:
        verdict = "does not match PyTorch yet:" if self.faults else "matches PyTorch."
        lines = [f"{subject} {verdict}"]
        lines += [f"  {line}" for fault in self.faults for line in fault.splitlines()]
        if self.unused:
            lines.append("Code that the example does not reach raises at these lines:")
            lines += [f"  {line}" for line in self.unused]
        if self.faults:
            lines.append(advice)
        return "\n".join(plain(line, 2000) for line in lines)


def write(module: Any, path: Path, inputs: Any, dynamic: Dynamic | None, method: Any) -> Outcome:
    if path.suffix != ".py":
        raise ArgumentError(f"cannot write {plain(path, 1000)}: name a .py file.")
    files.check_free(path)
    with _undisturbed():
        model = private_copy(module)
        modes, hooks = mode_problems(model), watch_hooks(model)
        trials = _trials(model, inputs, dynamic, method)
        observer = _observed(model, trials)
        examples = [trial for trial in trials if trial.occasion == EXAMPLE]
        try:
            program, roots = text.translated(observer, examples, [*modes, *hooks.values()])
        except Untranslatable as error:
            raise ArgumentError(f"Cannot port {type(module).__name__}: {error}.") from None
        needs, structure = text.needed(program, roots), program.structure
        source = text.rendered(program, needs, module, frozen=[])
        empty = getattr(files.imported(path, source), structure.names[class_of(model)])()
        if frozen := frozen_globs(structure, empty):
            source = text.rendered(program, needs, module, frozen)
        files.write(path, source, transferred(structure, empty))
        left = text.left_lines(program, needs)
        faults = [str(line) for line in left if line.is_needed]
        unused = [str(line) for line in left if not line.is_needed]
        sources = [unit.source for unit in observer.units.all.values()]
        faults = faults or _differences(structure, path, trials)
        faults = faults or [x for one in examples for x in changing_wrappers(model, one, sources)]
        return Outcome(faults, unused)


def check(module: Any, path: Path, inputs: Any, dynamic: Dynamic | None, method: Any) -> Outcome:
    if not path.is_file():
        raise ArgumentError(f"{plain(path, 1000)}: no such file. Leave out --check to write it.")
    with _undisturbed():
        model = private_copy(module)
        trials = _trials(model, inputs, dynamic, method)
        observer = _observed(model, trials)
        structure = Structure(model, observer.read - observer.written)
        return Outcome(_differences(structure, path, trials), [])


def _differences(structure: Structure, path: Path, trials: list[Trial]) -> list[str]:
    try:
        port = files.imported(path).load()
    except Exception as error:
        return [f"{path.name} does not load: {type(error).__name__}: {error}"]
    try:
        Proof(structure, port).check(trials)
    except Difference as difference:
        return [str(difference)]
    return []


def _trials(model: Any, inputs: Any, dynamic: Dynamic | None, method: Any) -> list[Trial]:
    if isinstance(method, list | tuple) and len(method) == 1:
        (method,) = method
    if not isinstance(method, list | tuple) or not method:
        return trials_of(model, str(method), example_of(model, str(method), inputs, dynamic))
    found = []
    for name in method:  # As in a crate, each takes the inputs that its parameters name.
        function = getattr(model, name, None)
        own = inspect.signature(function).parameters if callable(function) else {}
        given = inputs
        if isinstance(inputs, Mapping):
            given = {key: value for key, value in inputs.items() if key in own}
        axes = dynamic and {k: x for k, x in dynamic.items() if any(covers(one, k) for one in own)}
        found += trials_of(model, name, example_of(model, name, given, axes))
    return found


def _observed(model: Any, trials: list[Trial]) -> Observer:
    observer = Observer(model)
    for trial in trials:
        try:
            with running(model, trial), torch.no_grad():
                observer.run(trial.method, trial.copied(), is_needed=trial.is_needed)
        except Exception as error:
            if trial.is_needed:
                raise ArgumentError(
                    f"{type(model).__name__}.{trial.method} does not run without its decorators "
                    f"and hooks, which a port leaves out: {type(error).__name__}: {error}"
                ) from error
    return observer


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Both libraries keep their random state, and the trials' warnings do not reach the user."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    # The transformers' fast path gives zeros for padding, but PyTorch takes it only sometimes.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            use_backend("numpy"),
            same_noise(),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)

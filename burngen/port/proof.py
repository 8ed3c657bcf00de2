"""Compares a port with PyTorch, and names the first layer that differs."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from burngen import containers
from burngen.core import map_modules, tree
from burngen.core.builders import Rebuild
from burngen.core.schema import is_built_in
from burngen.errors import ArgumentError, LoadingError
from burngen.inspection import capture
from burngen.port import layers
from burngen.port.closeness import arrays_in, error, fault, gradient_errors
from burngen.port.mutation import tensors_of
from burngen.port.names import field_name, local_name
from burngen.port.structure import Structure
from burngen.port.trials import EXAMPLE, OTHER_INPUTS, Trial, run, same_noise, to_burngen
from burngen.port.weights import array_of, transferred
from burngen.tensor import Tensor, no_grad

# What is allowed at once, and at most: deep models amplify rounding, so the tolerance grows by
# what PyTorch's own results move when its weights change by `_ROUNDING`.
_OUTPUTS, _GRADIENTS = (1e-4, 2e-2), (1e-3, 1e-1)
_ROUNDING, _OTHER_WEIGHTS = 1e-6, 0.1


class Difference(Exception):
    """The port does not compute what PyTorch does. The message says where."""


class Proof:
    def __init__(self, structure: Structure, port: Any) -> None:
        self.structure, self.model, self.port = structure, structure.model, port

    def check(self, trials: list[Trial]) -> None:
        for trial in trials:
            self._compare(trial)
        with self._perturbed(_OTHER_WEIGHTS):
            try:
                self.port = transferred(self.structure, self.port)
            except LoadingError as cause:
                reason = "The port needs PyTorch's tensors under their names, to try other weights"
                raise Difference(f"{reason}: {cause}") from None
            has_modes = any(name == "training" for _, name in self.structure.read)
            for trial in trials:
                if trial.occasion == EXAMPLE:
                    self._compare(run(self.model, replace(trial, occasion="with other weights")))
                if trial.occasion == EXAMPLE or (has_modes and trial.is_training):
                    self._compare_gradients(trial)

    def _compare(self, trial: Trial) -> None:
        if trial.is_random and trial.is_needed:
            raise Difference("PyTorch draws random numbers that the port cannot be given too.")
        port = _in_mode(self.port, trial)
        try:
            with no_grad():
                actual = arrays_in(_run(port, trial, trial.copied(to_burngen)))
        except Exception as cause:
            # burngen refuses some values that PyTorch takes, such as a probability of 2.
            is_refused = trial.occasion == OTHER_INPUTS and isinstance(cause, ArgumentError)
            if is_refused or (not trial.is_needed and isinstance(cause, NotImplementedError)):
                return
            raise Difference(f"The port fails {trial.occasion}{self._place(cause)}") from cause
        expected, (tolerance, most) = arrays_in(trial.expected), _OUTPUTS
        if fault(actual, expected, np.inf if trial.is_random else tolerance):
            with self._perturbed(_ROUNDING):
                moved = map(error, arrays_in(run(self.model, trial).expected), expected)
            if found := fault(actual, expected, min(tolerance + max(moved, default=0), most)):
                first = self._first(port, trial)
                raise Difference(f"It differs {trial.occasion}: {found}.\n{first}")

    def _first(self, port: Any, trial: Trial) -> str:
        """The first layer to finish with another result. Its inputs were still right."""
        paths = {id(x): ".".join(path) for path, (x, _) in reversed(self.structure.places.items())}
        calls = []

        def keep(module: Any, inputs: Any, output: Any) -> None:
            calls.append((module, arrays_in(output)))

        with contextlib.ExitStack() as hooks:
            for module in (one for one in self.model.modules() if paths.get(id(one))):
                hooks.enter_context(module.register_forward_hook(keep))
            run(self.model, trial)
        with no_grad(), capture(port) as seen:
            _run(port, trial, trial.copied(to_burngen))
        for module, expected in calls:
            actual = arrays_in(seen[path].pop(0)) if seen.get(path := paths[id(module)]) else []
            if actual and (attention := layers.twin(module) and layers.attention_in(module)):
                actual = [actual[0] if attention.batch_first else actual[0].swapaxes(0, 1)]
                expected = [expected[0].reshape(actual[0].shape)]
            if actual and (found := fault(actual, expected, _OUTPUTS[0])):
                return f"The first layer that differs is {path} ({type(module).__name__}): {found}."
        return f"Each layer agrees, so it is in {type(self.model).__name__}.{trial.method} itself."

    def _compare_gradients(self, trial: Trial) -> None:
        if trial.is_random or (expected := self._torch_gradients(trial)) is None:
            return
        inputs = trial.copied(lambda x: to_burngen(x).set_require_grad(_varies(x)))
        port = _in_mode(self.port, trial)
        try:
            outputs = _floats(_run(port, trial, inputs))
            terms = [(x * _weights(x)).mask_fill(~x.isfinite(), 0).sum() for x in outputs]
            loss = sum(terms[1:], terms[0])
            grads = loss.backward() if loss.is_require_grad else None
        except Exception as cause:
            if not trial.is_needed and isinstance(cause, NotImplementedError):
                return
            raise Difference(f"The port has no gradients{self._place(cause)}") from cause
        named = [("an input", x) for x in _floats(inputs) if x.is_require_grad]
        named += port.named_params()
        found = [(x, grads is not None and x.is_require_grad and x.grad(grads)) for _, x in named]
        actual = [g.numpy() if isinstance(g, Tensor) else np.zeros(x.shape) for x, g in found]
        errors, (tolerance, most) = gradient_errors(actual, expected), _GRADIENTS
        if errors.max() > tolerance:
            with self._perturbed(_ROUNDING):
                moved = gradient_errors(self._torch_gradients(trial) or expected, expected).max()
            if wrong := np.flatnonzero(errors > min(tolerance + 3 * moved, most)).tolist():
                raise Difference(
                    f"Its results match, but the gradient of {named[wrong[-1]][0]} differs "
                    f"{trial.occasion}. Look after it for a hook, a decorator or a custom backward."
                )

    def _torch_gradients(self, trial: Trial) -> list[Any] | None:
        """Those of the float inputs, then of the port's parameters. None if PyTorch has none."""
        leaves = trial.copied(lambda x: x.clone().requires_grad_(_varies(x)))
        self.model.zero_grad()
        try:
            result = run(self.model, replace(trial, arguments=leaves), tape=True)
            outputs = tensors_of(result.expected)
            terms = [x * torch.from_numpy(_weights(x)) for x in outputs if x.is_floating_point()]
            torch.stack([term.nan_to_num(0, 0, 0).sum() for term in terms]).sum().backward()
        except RuntimeError:
            return None

        def gradient(x: torch.Tensor) -> Any:
            return array_of(torch.zeros_like(x.to_dense()) if x.grad is None else x.grad)

        own = [gradient(x) for x in tensors_of(leaves) if x.requires_grad]
        holder = transferred(self.structure, self.port, gradient)
        return own + [param.numpy() for _, param in holder.named_params()]

    @contextlib.contextmanager
    def _perturbed(self, share: float) -> Iterator[None]:
        """Move the weights and statistics by a share of their size, since 1 and 0 hide mistakes."""
        generator, saved = torch.Generator().manual_seed(0), {}
        for name, tensor in self.structure.tensors().items():
            is_weight = isinstance(tensor, torch.nn.Parameter) or "running_" in name
            if is_weight and tensor.is_floating_point() and tensor.numel() and tensor not in saved:
                data = saved[tensor] = tensor.data
                noise = share * torch.randn(data.shape, generator=generator)
                size = data.nan_to_num(0, 0, 0).abs().mean()
                size = size if size > 1e-3 else data.shape[1:].numel() ** -0.5
                tensor.data = data * noise.exp() if name.endswith("_var") else data + noise * size
        try:
            yield
        finally:
            for tensor, data in saved.items():
                tensor.data = data

    def _place(self, cause: Exception) -> str:
        """The line of the port at which an error arose, and its words."""
        file = sys.modules[type(self.port).__module__].__file__ or ""
        lines = [x.lineno for x in traceback.extract_tb(cause.__traceback__) if x.filename == file]
        words = [str(cause) or type(cause).__name__, *getattr(cause, "__notes__", ())]
        where = f", at {os.path.basename(file)}:{lines[-1]}" if lines else ""
        return f"{where}: {' '.join(words)}"


def _run(port: Any, trial: Trial, arguments: dict[str, Any]) -> Any:
    function = port if trial.method == "forward" else getattr(port, field_name(trial.method))
    named = {local_name(name): value for name, value in arguments.items()}
    with same_noise():
        return function(**named)


def _in_mode(port: Any, trial: Trial) -> Any:
    """As PyTorch's module is in the trial. Its parameters are on the tape, in inference too."""

    def in_inference(path: str, module: Any) -> Any:
        is_layer = is_built_in(type(module)) and not hasattr(module, "_is_chain")
        stays = trial.is_training and not is_layer
        return module if stays else tree.rebuild(module, Rebuild(lambda leaf: leaf, True))

    if trial.is_training:
        return map_modules(port.train(), in_inference)
    return in_inference("", port.train())


def _varies(x: torch.Tensor) -> bool:
    """Whether an input has a gradient. One with an infinity is a mask."""
    return bool(x.is_floating_point() and x.isfinite().all())


def _floats(value: Any) -> list[Tensor]:
    return [x for x in containers.leaves(value) if isinstance(x, Tensor) and x.dtype.kind == "f"]


def _weights(output: Any) -> Any:
    return np.asarray(np.random.default_rng(0).standard_normal(output.shape), np.float32)

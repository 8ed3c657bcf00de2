"""The copy of the user's module that a port runs, so that theirs stays as it was."""

from __future__ import annotations

import copy
import inspect
import linecache
from collections import defaultdict
from typing import Any

import torch

from burngen.errors import ArgumentError
from burngen.port import layers
from burngen.port.mutation import tensors_of

_WRAPPER = """\
class Model(Module):
    def forward(self, {parameters}):
        return self.layer({arguments})
"""


def private_copy(module: Any) -> Any:
    """In float32 on the CPU, with what the choice of twins needs noted on its layers."""
    if not isinstance(module, torch.nn.Module):
        raise ArgumentError(f"Expected a torch.nn.Module, got {type(module).__name__}.")
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` has wrapped.
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    for path, one in module.named_modules():
        if isinstance(one, torch.jit.ScriptModule):
            raise ArgumentError(
                f"{path or 'The module'} is TorchScript, which has no source. Pass the module "
                "that it was made from."
            )
    for path, tensor in module.named_parameters():
        is_empty = torch.nn.parameter.is_lazy(tensor) or tensor.is_meta
        if is_empty or tensor.dtype == torch.float64 or tensor.is_complex():
            raise ArgumentError(
                f"{path} is {'without values' if is_empty else tensor.dtype}, but a port "
                "takes weights in float32 or in half precision. Give it values, or call float()."
            )
    # `deepcopy` refuses the results of a computation, such as a weight under weight norm.
    held = tensors_of([vars(one) for one in module.modules()])
    memo = {id(x): x.detach().clone() for x in held if not x.is_leaf}
    # A class's own way of being copied may change it, as TransformerDecoderLayer's does.
    memo |= {id(one): object.__new__(type(one)) for one in module.modules()}
    try:
        for one in module.modules():
            vars(memo[id(one)]).update(copy.deepcopy(vars(one), memo))
    except Exception as error:
        raise ArgumentError(
            f"The port works on a copy, but copy.deepcopy fails on {type(module).__name__}: {error}"
        ) from error
    _mark_ties(model := memo[id(module)].cpu().float())
    model = _wrapped(model) if layers.twin(model) else model
    model._port_is_root = True
    return model


def _mark_ties(model: Any) -> None:
    """A Linear whose weight is also another's, as an Embedding's, must keep PyTorch's layout."""
    holders: dict[int, list[Any]] = defaultdict(list)
    for module in model.modules():
        for tensor in module._parameters.values():
            if tensor is not None and tensor.ndim == 2:
                holders[id(tensor)].append(module)
    for modules in holders.values():
        linears = [x for x in modules if isinstance(x, torch.nn.Linear) and layers.twin(x)]
        if len(linears) < len(modules):
            for layer in linears:
                setattr(layer, layers.TIED, True)


def _wrapped(layer: Any) -> Any:
    """A class around a built-in layer, whose `forward` takes what the layer's does in PyTorch."""
    own = inspect.signature(layer.forward).parameters.values()
    parameters = [str(one.replace(annotation=one.empty)) for one in own]
    arguments = [f"{one.name}={one.name}" for one in own]
    text = _WRAPPER.format(parameters=", ".join(parameters), arguments=", ".join(arguments))
    file = f"<{type(layer).__name__}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names: dict[str, Any] = {"Module": torch.nn.Module, "__name__": "wrapper"}
    exec(compile(text, file, "exec"), names)
    model = names["Model"]()
    model.layer = layer
    return model

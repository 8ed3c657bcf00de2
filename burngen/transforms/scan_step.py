"""One step of `bg.scan`: taking its values apart into tensors, and checking what it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from burngen import containers
from burngen.backend import Device, tracing
from burngen.backend.registry import is_jax_array
from burngen.core import Param
from burngen.errors import ArgumentError, DTypeError, ShapeError
from burngen.tensor import QuantizedTensor, Tensor, wrap
from burngen.tensor.dtypes import is_float, promote
from burngen.tensor.grad_mode import autocast_dtype
from burngen.tensor.tape import Node, Relay
from burngen.transforms.flat import Assembler, Flattener
from burngen.transforms.skeleton import DATACLASS, Skeleton


class Tree(Flattener):
    """A value as a list of tensors, which keep their places on the tape. Numbers become tensors."""

    def __init__(self, value: Any, what: str, device: Device) -> None:
        super().__init__(everything=False)
        self._device = device
        self._bare: list[int] = []
        """The position of each tensor that is no Param and no running state."""
        self.in_modules: set[int] = set()
        """The position of each tensor that a module holds."""
        self.numbers: dict[int, str] = {}
        """By position, the kind of each Python number, whose dtype is still open."""
        self.orders: list[list[Any]] = []
        """The keys of each dict, in its own order."""
        self.skeleton = self.flatten(value, lambda: f"bg.scan: {what}")
        nodes = dict(zip(self._bare, self.graphs, strict=True))
        nodes |= {position: param._node for position, param in self.params.items()}
        self.leaves = [wrap(array, nodes.get(at)) for at, array in enumerate(self.arrays)]

    def _any(self, value: Any, outside: bool) -> Skeleton:
        if outside and type(value) in (bool, int, float):
            self.numbers[len(self.arrays)] = f"py:{type(value).__name__}"
            value = Tensor(value, device=self._device)
        elif outside and (isinstance(value, np.ndarray | np.generic) or is_jax_array(value)):
            value = Tensor(value, device=None if is_jax_array(value) else self._device)
        elif outside and type(value) is Param:  # A learned first state is a tensor like the next.
            value = wrap(value._array, value._node)
        if isinstance(value, Tensor) and type(value) is not Param:
            self._bare.append(len(self.arrays))
        if isinstance(value, Tensor) and not outside:
            self.in_modules.add(len(self.arrays))
        return super()._any(value, outside)

    def _dict(self, value: dict[Any, Any], outside: bool) -> Skeleton:
        if not outside or type(value) is not dict:
            return super()._dict(value, outside)
        # Tensors are matched by key, in any order. A template gives the dict its own order back.
        skeleton = super()._dict({key: value[key] for key in sorted(value, key=repr)}, outside)
        self.opaque[-1] = dict.fromkeys(value)
        self.orders.append(list(value))
        return skeleton

    def _argument(self, value: Any) -> Skeleton | None:
        if (fields := containers.fields(value)) is not None:
            items = tuple([self._any(item, True) for _, item in fields])
            return DATACLASS, type(value), tuple(dict(fields)), items
        return super()._argument(value)

    def build(self, leaves: Sequence[Tensor]) -> Any:
        """A value like this one, of these tensors. The modules in it are new, and may change."""
        arrays, nodes = [leaf._array for leaf in leaves], [leaves[at]._node for at in self._bare]
        assembler = Assembler(arrays, self.ids, self.opaque, nodes, everything=False)
        value = assembler.build(self.skeleton)
        params = [made for made in assembler.objects if isinstance(made, Param)]
        for position, param in zip(self.params, params, strict=True):
            if param._node is not None and (node := leaves[position]._node) is not None:
                param._tensor._node = node if type(node) in (Node, Relay) else Relay(node)
        tracing.allow_changes(assembler.objects)
        return value


class Rows(Tree):
    """The `xs`, in which every array has one row for each step, even a quantized weight's."""

    def _tensor(self, tensor: Tensor) -> Skeleton:
        if (quantized := tensor._quantized) is None or not quantized.ndim:
            return super()._tensor(tensor)
        values, scale, scheme = quantized.values, quantized.scale, quantized.scheme
        count, block = quantized.shape[0], scheme.extents(quantized.ndim)
        if scheme.packed == -quantized.ndim:
            values, scheme = quantized.integers, scheme._replace(packed=None, odd=False)
        if not scale.ndim or len(scale) != count:
            scale = scale.reshape(scale.shape or 1)[np.arange(count) // (block or (count,))[0]]
        rows = QuantizedTensor.of(values, scale, quantized.dtype, scheme._replace(block=block[1:]))
        return super()._tensor(rows)


class Step:
    """The user's function, from the tensors of the carry and of `x` to those of its results."""

    def __init__(self, fn: Callable[..., Any], init: Tree, xs: Tree, device: Device) -> None:
        self.fn, self._init, self.xs, self._device = fn, init, xs, device
        self._open = dict(init.numbers)
        self.carry = init
        """How the last call's carry is put together."""
        self.y: Tree | None = None

    def __call__(self, carry: list[Tensor], x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        given = self.xs.build(x)
        result = self.fn(self.carry.build(carry), given)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentError(
                f"bg.scan: fn must return a pair (carry, y), got {_describe(result)}. "
                "If there is nothing to collect, return (carry, None)."
            )
        if self.xs.objects:
            now = Tree(given, "xs", self._device).arrays
            if list(map(id, now)) != [id(leaf._array) for leaf in x]:
                raise ArgumentError(
                    "bg.scan: fn changes a module of xs, such as its running statistics. That is "
                    "a slice, so the change would be lost. Scan over model.valid() or "
                    "model.freeze(glob), or call the layers in a Python loop."
                )
        new, y = Tree(result[0], "the carry", self._device), Tree(result[1], "y", self._device)
        if new.skeleton != self.carry.skeleton:
            raise ArgumentError(
                f"bg.scan: fn must return a carry with the structure of init, which is "
                f"{_describe(self._init.build(self._init.leaves))}, got {_describe(result[0])}."
            )
        leaves = [self._fitted(at, carry[at], new) for at in range(len(carry))]
        if self.y is not None and _form(self.y) != _form(y):
            raise ShapeError(
                f"bg.scan: y must have one structure and shape at every step, got "
                f"{_describe(self.y.build(self.y.leaves))} and then {_describe(result[1])}."
            )
        self.carry, self.y, self._open = new, y, {}
        return leaves, y.leaves

    def _fitted(self, at: int, old: Tensor, carry: Tree) -> Tensor:
        new = carry.leaves[at]
        place = "the carry" if len(carry.leaves) == 1 else f"tensor {at} of the carry"
        # On NumPy a module's tensor may grow, since a cache there keeps only its filled slots.
        may_grow = self._device.backend == "numpy" and at in self.carry.in_modules
        if new.shape != old.shape and not may_grow:
            raise ShapeError(
                f"bg.scan: {place} has shape {old.shape}, and fn returns {new.shape} for it. "
                "Give init the shape that fn returns."
            )
        if new.dtype == old.dtype:
            return new
        if at in carry.numbers and promote("common", carry.numbers[at], old.dtype) == old.dtype:
            return new.astype(old.dtype)
        if autocast_dtype() is not None and is_float(new.dtype) and is_float(old.dtype):
            return new.astype(old.dtype)
        if at in self._open and promote("common", self._open[at], new.dtype) == new.dtype:
            return new
        raise DTypeError(
            f"bg.scan: {place} is {old.dtype}, and fn returns {new.dtype} for it. "
            "Give init that dtype, or cast the result with astype."
        )


def _form(tree: Tree) -> Any:
    return tree.skeleton, [leaf.shape for leaf in tree.leaves]


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_describe(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        inner = ", ".join(map(_describe, value))
        return f"[{inner}]" if isinstance(value, list) else f"({inner})"
    return "None" if value is None else type(value).__name__

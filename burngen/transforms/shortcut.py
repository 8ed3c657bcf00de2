"""Serving the same modules again without taking them apart. Importing this imports JAX."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from burngen.core.foreign import ATOMS
from burngen.core.schema import is_module
from burngen.tensor import Tensor
from burngen.transforms.call import JitCall, form_of, modes
from burngen.transforms.flat import Parts, address, flattened
from burngen.transforms.program import Program
from burngen.transforms.skeleton import ATOM, MODULE, TENSOR
from burngen.transforms.still import Still

_LARGEST = 64 << 20
"""The most bytes of arguments, since a shortcut keeps arrays that a module has since replaced."""


class Shortcut:
    """A call of a program that only computes, to make again with other tensors of the same form.

    It keeps neither the tensors nor the modules alive. When a module goes, it calls `drop`, since
    it does hold what was inside.
    """

    def __init__(self, call: JitCall, program: Program, drop: Callable[[Any], None]) -> None:
        flat, self._program = call.flat, program
        self._key = len(call.values), call.keywords, modes()
        self._parts = Parts([*flat.arrays], flat.ids, flat.opaque, flat.graphs, [*flat.objects])
        # Each entry starts with the position of an argument, and for an object its place in parts.
        self._atoms: list[tuple[int, Any]] = []
        self._modules: list[tuple[int, int, weakref.ref[Any], Still]] = []
        self._tensors: list[tuple[int, int, int, Hashable]] = []
        for at, (value, (arrays, objects)) in enumerate(zip(call.values, call.ends, strict=True)):
            if type(value) in ATOMS:
                self._atoms.append((at, value))
                continue
            self._parts.objects[objects - 1] = None
            if type(value) is Tensor:
                self._parts.arrays[arrays - 1] = None
                self._tensors.append((at, objects - 1, arrays - 1, form_of(value._array)))
            else:
                self._modules.append((at, objects - 1, weakref.ref(value, drop), Still(value)))
        self._held = {address(x) for x in self._parts.objects if type(x) is Tensor}
        """The bare tensors in the modules. Passing one of them as well needs another program."""

    @staticmethod
    def serves(call: JitCall) -> bool:
        """Whether the arguments are distinct modules, tensors and atoms, with no graph between."""
        flat, modules = call.flat, [x for x in call.values if is_module(x)]
        held = {address(x) for module in modules for x in flattened(module).objects}
        for value, (tag, *_) in zip(call.values, flat.skeletons, strict=True):
            is_own_tensor = tag == TENSOR and type(value) is Tensor and address(value) not in held
            if not (
                tag == ATOM or is_own_tensor or (tag == MODULE and hasattr(value, "__weakref__"))
            ):
                return False
        is_small = sum(array.nbytes for array in flat.arrays) <= _LARGEST
        return is_small and not any(flat.graphs) and len(set(flat.ids)) == len(flat.ids)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
        """A list with the result, or None if this call must take the long way."""
        values = (*args, *kwargs.values()) if kwargs else args
        if (len(values), (*kwargs,), modes()) != self._key:
            return None
        arrays, ids, opaque, graphs, objects = self._parts
        arrays, objects, met = arrays.copy(), objects.copy(), self._held.copy()
        for at, atom in self._atoms:
            if values[at] is not atom:
                return None
        for at, place, position, form in self._tensors:
            objects[place] = value = values[at]
            if type(value) is not Tensor or value._node is not None or address(value) in met:
                return None
            met.add(address(value))
            arrays[position] = array = value._array
            if type(array) is np.ndarray or form_of(array) != form:
                return None
        for at, place, module, still in self._modules:
            objects[place] = value = values[at]
            if value is not module() or value is None or not still.shows(value):
                return None
        return self._program.compute(Parts(arrays, ids, opaque, graphs, objects))

"""The arguments of one call of a compiled function. Importing this imports JAX."""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from burngen.backend import backend_named, default_device
from burngen.backend.context import context
from burngen.core import RunningState
from burngen.errors import DeviceError, TraceError
from burngen.tensor import Tensor
from burngen.tensor.convert import host_copy
from burngen.tensor.grad_mode import autocast_dtype
from burngen.tensor.random import has_key
from burngen.transforms.flat import Flattener
from burngen.transforms.graphs import Graphs
from burngen.transforms.route import Routes

form_of: Callable[[Any], Hashable] = operator.attrgetter("aval", "sharding")


class JitCall:
    """Arguments taken apart, with the key under which their program is cached."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        routes: Routes,
    ) -> None:
        self.function, self.name = function, name
        self._count, self.keywords = len(args), tuple(kwargs)
        self.values = (*args, *kwargs.values())
        self.flat = flat = Flattener(everything=True, routes=routes)
        self.ends: list[tuple[int, int]] = []
        """How many arrays and objects there are up to the end of each argument."""
        self.from_numpy: dict[int, Any] = {}
        """By position, each NumPy array as it was given."""
        for value in self.values:
            flat.flatten(value, self._place)
            self.ends.append((len(flat.arrays), len(flat.objects)))
        try:
            self._forms = (*map(form_of, flat.arrays),)
        except AttributeError:
            self._forms = tuple([self._form(at, array) for at, array in enumerate(flat.arrays)])

    def key(self, *, exact: bool) -> Hashable:
        """The key of the program for this call.

        Unless `exact`, a field that an earlier call assigned counts as one that is on no graph.
        """
        flat, ids, graphs = self.flat, self.flat.ids, self.flat.graphs
        if flat.carried and not exact:
            graphs = [None if at in flat.carried else node for at, node in enumerate(graphs)]
        repeats = len(set(ids)) < len(ids)
        return (
            tuple(flat.skeletons),
            self._forms,
            self.keywords,
            tuple([node is None for node in graphs]),
            # Which ids are equal, as those of a model and its gradients are.
            repeats and (*map({id: i for i, id in enumerate(ids)}.get, ids),),
            (repeats or any(graphs)) and Graphs(flat.objects, graphs).key(),
            modes(),
        )

    def _form(self, position: int, array: Any) -> Hashable:
        if not isinstance(array, np.ndarray | np.generic):
            return form_of(array)
        # Without a copy, later writes would reach the program, which may still be running; and
        # JAX would cut an integer that does not fit 32 bits without a word.
        fits = jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
        self.flat.arrays[position] = array.copy() if fits else host_copy(array)
        self.from_numpy[position] = array
        return array.shape, array.dtype, None

    def stands(self) -> bool:
        """Whether the arguments still hold the very things that they were taken apart into."""
        old, new = self.flat, Flattener(everything=True)
        for value in self.values:
            new.flatten(value)
        is_alike = (old.skeletons, old.ids, old.graphs) == (new.skeletons, new.ids, new.graphs)
        return is_alike and all(
            map(operator.is_, old.arrays + old.objects, new.arrays + new.objects)
        )

    def apply(self, values: list[Any]) -> Any:
        """Call the function with `values`, one for each argument."""
        keywords = dict(zip(self.keywords, values[self._count :], strict=True))
        return self.function(*values[: self._count], **keywords)

    def argument_of_array(self, position: int) -> str:
        """The name of the argument that holds this one of the arrays."""
        return self._argument(sum(end <= position for end, _ in self.ends))

    def argument_of_object(self, position: int) -> str:
        """The name of the first argument that holds this one of the objects."""
        return self._argument(sum(end <= position for _, end in self.ends))

    def _argument(self, position: int) -> str:
        """The name of an argument in the function's signature."""
        if position >= self._count:
            return self.keywords[position - self._count]
        with contextlib.suppress(ValueError, TypeError, IndexError):
            parameter = list(inspect.signature(self.function).parameters.values())[position]
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                return parameter.name
        return f"args[{position}]"

    def _place(self) -> str:
        return f"bg.jit({self.name}): the argument `{self._argument(len(self.ends))}`"

    def by_argument(self) -> dict[str, Hashable]:
        """The part of the key that each argument gives."""
        starts = [0, *(end for end, _ in self.ends)]
        return {
            self._argument(at): (skeleton, self._forms[starts[at] : starts[at + 1]])
            for at, skeleton in enumerate(self.flat.skeletons)
        }

    def check(self) -> None:
        """Raise for arguments that no program can serve. Their key tells them apart."""
        cells: dict[int, int] = {}
        label = self.argument_of_object
        for at, value in enumerate(self.flat.objects):
            if isinstance(value, Tensor | RunningState) and value.device.backend != "jax":
                raise DeviceError(
                    f"bg.jit({self.name}): the argument `{label(at)}` holds a tensor on NumPy, and "
                    "others are on JAX. Move it with to_device('jax')."
                )
            if isinstance(value, RunningState) and cells.setdefault(id(value._cell), at) != at:
                raise TraceError(
                    f"bg.jit({self.name}): `{label(cells[id(value._cell)])}` and `{label(at)}` are "
                    "forks that share a running state. Pass one replica to each call."
                )
        self.check_arrays()

    def check_arrays(self) -> None:
        """Raise if an array was donated, or if the arrays are on different devices."""
        backend_named("jax").check_operands(f"bg.jit({self.name})", self.flat.arrays)


def modes() -> Hashable:
    """The settings of burngen and of JAX that a trace depends on."""
    return (
        has_key(),
        context.paused > 0,
        autocast_dtype(),
        default_device(),
        jax.enable_x64.value,
        jax.config.jax_disable_jit,  # type: ignore[attr-defined]
        jax.default_matmul_precision.value,
        jax.default_prng_impl.value,
        jax.threefry_partitionable.value,
        jax.numpy_dtype_promotion.value,
        jax.numpy_rank_promotion.value,
        jax.sharding.get_abstract_mesh(),
    )


def number_dtype() -> Any:
    """The widest float that JAX has at present."""
    return jax.dtypes.canonicalize_dtype(np.float64)

"""`Tensor`: an array and its place on the tape.

The operations build tensors, so they import this file. `methods.py` then makes them its methods.
Each needs the other, so type checkers see a circle here, which is the library's only one.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn, cast

from burngen.backend import Array, Device, DeviceLike, backend_of
from burngen.backend.context import context
from burngen.backend.lengths import Length
from burngen.backend.registry import is_jax_array
from burngen.containers import entries, leaves, mapped
from burngen.errors import DTypeError
from burngen.tensor.advice import advise_on_arguments
from burngen.tensor.convert import device_or_default, host_copy, place, read_only
from burngen.tensor.dtypes import DType, DTypeLike, as_dtype
from burngen.tensor.tape import Node

if TYPE_CHECKING:
    from burngen.tensor.methods import Methods
else:
    Methods = object


class Tensor(Methods):
    """An immutable array on NumPy or JAX, spelled as NumPy is, that can carry a gradient.

    A finite value that would become `inf` as data, as a fill or as an operand raises, as does a
    masked array that hides a value. Beside float16, an integer tensor and a Python number outside
    float16's range keep their values: only the result is rounded.

    Args:
        data: A number, nested lists or an array, which is copied. A tensor or a JAX array keeps
            its dtype, device and graph, unless others are asked for.
        dtype: By default that of `data`, except that 64-bit host data becomes 32-bit.
        device: By default the one chosen by `set_backend` or `use_backend`.
    """

    __slots__ = ("__weakref__", "_array", "_node", "_shared")

    _array: Array
    _node: Node | None
    _shared: bool
    """Normally unset. True on a tensor that modules share, which refuses `inplace`."""

    if not TYPE_CHECKING:
        _quantized = None

    @advise_on_arguments
    def __init__(
        self, data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None
    ) -> None:
        if is_jax_array(data):
            data = wrap(data.astype(as_dtype(data.dtype)) if data.weak_type else data)
            as_dtype(data.dtype)
        elif holds_tensors(data):
            data = Tensor.stack(data) if context.recording is None else _joined(data, dtype)
        if isinstance(data, Tensor):
            # Cast on NumPy where there is a choice, since JAX may lack the 64-bit dtype.
            if device is not None and Device(device).backend == "numpy":
                data = data.to_device(device)
            data = +data if dtype is None else data.astype(dtype)
            if device is not None:
                data = data.to_device(device)
            self._array, self._node = data._array, data._node
        else:
            array = host_copy(data, None if dtype is None else as_dtype(dtype))
            self._array, self._node = place(array, device_or_default(device)), None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        shape: tuple[int, ...] = self._array.shape
        return shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype on either backend."""
        dtype: DType = self._array.dtype
        return dtype

    @property
    def device(self) -> Device:
        """Where the values live."""
        array = self._array
        return backend_of(array).device_of(array)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def array(self) -> Array:
        """The backend's own array, read-only and off the tape: what `jax.grad` wants as a loss."""
        return read_only(self._array)

    @property
    def is_require_grad(self) -> bool:
        """Whether this tensor is on a graph: marked by `require_grad`, or computed from one."""
        node = self._node
        return node is not None and node.id > 0

    @property
    def node_id(self) -> int | None:
        """This tensor's key in `Gradients`, or None if it is on no graph."""
        node = self._node
        return None if node is None or node.id < 0 else node.id

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes exchanged."""
        return self.swapaxes(-2, -1)

    def inner(self) -> Tensor:
        """Burn's name for the tensor without its graph, as `detach` gives."""
        return self.detach()

    @staticmethod
    def from_inner(inner: Tensor) -> Tensor:
        """Burn's way back from `inner`: the same values, ready for `require_grad`."""
        return inner.detach()

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise DTypeError(
            "Tensors are immutable, so `t[i] = value` cannot work. "
            "Write `t = t.at[i].set(value)`, `t = t.slice_assign(i, value)` "
            "or `t = t.mask_fill(mask, value)`."
        )

    def __bool__(self) -> bool:
        return bool(self.item())

    def __round__(self, ndigits: int | None = None) -> float:
        rounded: float = round(self.item(), ndigits)
        return rounded

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __hash__(self) -> int:
        return object.__hash__(self)


def wrap(array: Array, node: Node | None = None) -> Tensor:
    """A tensor around `array`, which is neither checked nor copied."""
    tensor = object.__new__(Tensor)
    tensor._array = array
    tensor._node = node
    return tensor


def holds_tensors(data: object) -> bool:
    """Whether `data` is a list or tuple with a tensor or a JAX array in it, at any depth.

    A dynamic size counts too, even alone: like a tensor, it has no value that NumPy could read.
    """
    if not isinstance(data, (list, tuple)):
        return type(data) is Length
    if set(map(type, data)) <= {bool, int, float}:
        return False
    return any(
        isinstance(item, Tensor) or is_jax_array(item) or holds_tensors(item) for item in data
    )


def _joined(data: Any, dtype: DTypeLike | None) -> Tensor:
    """`data` as a tensor, in an export. Among mere numbers, sizes act as Python's integers do."""
    if any(isinstance(leaf, Tensor) for leaf in leaves(data, entries)):
        return Tensor.stack(data)
    zeroed = mapped(data, lambda _, leaf: 0 if type(leaf) is Length else leaf, entries)
    dtype = Tensor(zeroed, dtype).dtype
    if type(data) is Length:
        return Tensor.full((), cast(int, data), dtype)
    return Tensor.stack([Tensor(item, dtype) for item in data])


def on_a_graph(value: object) -> list[Tensor]:
    """The tensors in `value`, or in its lists, tuples and dicts, that `backward` can reach."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in on_a_graph(item)]
    return [value] if isinstance(value, Tensor) and value._node is not None else []

"""`Param`: a tensor with an identity, which modules train and store."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from burngen.backend import (
    Array,
    Device,
    DeviceLike,
    default_device,
    is_tracer,
    trace_level,
    tracing,
)
from burngen.backend.context import context
from burngen.core.classes import refuse_subclass
from burngen.core.ids import ParamId
from burngen.core.lazy import LazyTensor, Recipe, pending
from burngen.core.records import ParamRecord, first_loaded, fitted, picklable
from burngen.core.schema import is_module
from burngen.core.tensors import (
    FLOAT,
    add_devices,
    category,
    devices_of,
    independent,
    moved,
    seal,
    twin,
)
from burngen.core.visitors import Map, Mapper, ModuleVisitor, Visit, checked
from burngen.errors import ArgumentError, GradientError, TraceError
from burngen.tensor import Tensor, wrap
from burngen.tensor.convert import place
from burngen.tensor.dtypes import FLOAT32
from burngen.tensor.tape import Relay, leaf

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Tensor)
else:
    T = TypeVar("T")

# Why a parameter takes no gradient. `train` clears one reason, and `unfreeze` the other.
FROZEN, INFERENCE = 1, 2
_INTEGERS = (int, np.integer)
_new = object.__new__


class Param(Tensor, Generic[T]):
    """A float, integer or bool tensor that a module visits, maps and stores under an id.

    A `Param` stands wherever a tensor can. Putting the same object in two places of a module ties
    them.

    Args:
        value: A tensor, or anything that `Tensor` takes.
        trainable: False starts a float parameter frozen.
        id: The id, where it must not be a new one.
    """

    __slots__ = ("_category", "_off", "_tensor", "id")
    id: ParamId
    _tensor: Tensor
    _category: int
    _off: int

    if not TYPE_CHECKING:

        def __new__(cls, value=None, **options):
            # Burn 0.3 wrapped sub-modules in Param too. Here they need no wrapper.
            items = value if isinstance(value, list) and value else [value]
            return value if all(map(is_module, items)) else object.__new__(cls)

    def __init_subclass__(cls) -> None:
        refuse_subclass(cls, "Param")

    def __init__(self, value: Any, *, trainable: bool = True, id: ParamId | None = None) -> None:
        tensor = value if isinstance(value, Tensor) else Tensor(value)
        self.id = ParamId(id)
        self._off = 0 if trainable else FROZEN
        self._hold(tensor.val() if isinstance(tensor, Param) else tensor)

    @staticmethod
    def lazy(
        shape: int | Sequence[int],
        init: Callable[..., Any],
        dtype: Any = None,
        device: DeviceLike | None = None,
    ) -> Param:
        """A parameter whose value is made at first use, or never if a file replaces it.

        `init(shape, rng)` gets a `numpy.random.Generator` and returns an array or a tensor; it may
        leave out `rng`, or both. The seed is drawn now and `init` runs on the host, so the value
        depends neither on when it is first used nor on the backend.
        """
        if context.trace is not None and trace_level() is not None:
            raise TraceError(
                "A layer or Param.lazy is constructed inside bg.jit, so every call would get the "
                "same random weights. Construct it outside, and pass it as an argument."
            )
        try:
            sizes = tuple(map(operator.index, (shape,) if isinstance(shape, _INTEGERS) else shape))
        except TypeError:
            sizes = (-1,)
        if sizes and min(sizes) < 0:
            raise ArgumentError(f"Param.lazy: shape must be sizes of 0 or more, got {shape!r}.")
        home = default_device() if device is None else Device(device)
        kind = FLOAT32 if dtype is None else Tensor.empty((), dtype, home).dtype
        tensor = LazyTensor.of(Recipe(sizes, kind, init), home)
        return put_together(ParamId(), category(tensor), tensor)

    def val(self) -> Tensor:
        """The value as a plain tensor."""
        if (trace := context.trace) is not None:
            trace.read(self)
        return self._tensor

    # Operations read a tensor only through these, which is how a Param stands in for its value.
    @property
    def _array(self) -> Array:
        if (trace := context.trace) is not None:
            trace.read(self)
        return self._tensor._array

    _node = property(operator.attrgetter("_tensor._node"))

    @property
    def _quantized(self) -> Any:
        return None if type(self._tensor) is Tensor else self.val()._quantized

    if not TYPE_CHECKING:
        shape = property(operator.attrgetter("_tensor.shape"))
        dtype = property(operator.attrgetter("_tensor.dtype"))
        device = property(operator.attrgetter("_tensor.device"))

    def inplace(self, args: Any, fn: Callable[..., Any]) -> None:
        """Change the value as `Tensor.inplace` does. Modules derived earlier keep the old one."""
        tensor = twin(self._tensor)
        tensor.inplace(args, fn)
        self._assign(tensor)

    def visit(self, visitor: ModuleVisitor) -> None:
        walk = visitor if type(visitor) is Visit else Visit(visitor)
        seen, hooks = walk._for_leaves
        if self not in seen:
            seen.add(self)
            hooks[self._category](self.id, self._tensor)

    # The next methods run once for each parameter of each traversal, so they avoid calls.

    def map(self, mapper: Mapper) -> Param[T]:
        walk = mapper if type(mapper) is Map else Map(mapper)
        made = walk._made
        if self in made:
            return made[self]  # type: ignore[no-any-return]
        old, function, calls = self._tensor, walk._function, context.require_grad_calls
        if function is None:
            result = walk._hooks[self._category](self.id, old)
        else:
            result = function(old) if self._category == FLOAT else old
        new: Param[T] = _new(Param)
        new.id = self.id
        new._off = self._off
        if result is old:
            new._tensor = old
            new._category = self._category
        else:
            result = result if type(result) is Tensor else checked(walk._user, result, old)
            if context.require_grad_calls != calls:  # The mapper decides whether this one trains.
                new._off = 0 if result.is_require_grad else self._off | FROZEN
            new._hold(result)
        made[self] = new
        return new

    def collect_devices(self, found: list[Device]) -> list[Device]:
        return add_devices(devices_of(self._tensor), found)

    def into_record(self) -> ParamRecord:
        record = _new(ParamRecord)
        record.id = self.id
        record._tensor = self._tensor
        return record

    def load_record(self, record: ParamRecord) -> Param[T]:
        new = self._like(fitted(record._tensor, self._tensor), self._off)
        new.id = record.id
        if (made := context.loaded) is None or made.setdefault(self, new) is new:
            return new
        return first_loaded(self, new, Param.val)

    def _hold(self, tensor: Tensor) -> None:
        self._category = kind = category(tensor)
        self._tensor = seal(tensor, kind == FLOAT and not self._off)

    def _like(self, tensor: Tensor, off: int) -> Param[T]:
        """`_with`, for a tensor that is sure to be of this category."""
        new: Param[T] = _new(Param)
        new.id = self.id
        new._off = off
        new._category = kind = self._category
        trains = kind == FLOAT and not off
        if type(tensor) is Tensor:  # This is `seal`, written out.
            new._tensor = sealed = _new(Tensor)
            sealed._array, sealed._shared = tensor._array, True
            sealed._node = leaf() if trains else None
        else:
            new._tensor = seal(tensor, trains)
        return new

    def _copied(self) -> Param[T]:
        """A new Param with this id, value and place in the graph."""
        new: Param[T] = _new(Param)
        new.id, new._off = self.id, self._off
        new._category, new._tensor = self._category, self._tensor
        return new

    def _with(self, tensor: Tensor, off: int | None = None) -> Param[T]:
        """A new Param with this id, and a graph of its own."""
        new: Param[T] = _new(Param)
        new.id = self.id
        new._off = self._off if off is None else off
        new._hold(tensor)
        return new

    def _assign(self, tensor: Tensor, id: ParamId | None = None) -> None:
        """Replace the value in place."""
        before = self.id, self._tensor, self._category

        def undo(param: Param) -> None:
            param.id, param._tensor, param._category = before

        tracing.before_change(self, "Changing a Param in place", undo)
        self._hold(tensor)
        if id is not None:
            self.id = id

    def _moved(self, device: Device) -> Param[T]:
        """A new Param on `device`, whose gradient also flows back to this one."""
        source = self._tensor
        stays = type(source) is Tensor and place(source._array, device) is source._array
        new = self._like(source if stays else moved(source, device), self._off)
        if source._node is not None and new._tensor._node is not None:
            carry = None if stays else functools.partial(_carry, source.device)
            new._tensor._node = Relay(source._node, carry)
        return new

    def require_grad(self) -> Tensor:
        if self._tensor._node is None:
            raise GradientError(
                "This Param takes no gradient, because it is frozen, in inference mode, quantized "
                "or not a float. Use model.unfreeze(glob) or model.train(); or, for a tensor "
                "outside the module, param.detach().require_grad()."
            )
        return self._tensor

    def __copy__(self) -> Param[T]:
        return self._with(self._tensor)

    def __deepcopy__(self, memo: dict[int, Any]) -> Param[T]:
        return self._with(independent(self._tensor))

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.id, picklable(self._tensor), self._off)

    def __repr__(self) -> str:
        return f"Param({describe(self._tensor)}{', frozen' if self._off & FROZEN else ''})"


def take_apart(param: Param) -> tuple[ParamId, int, Tensor]:
    """The id, one number for the category and whether it trains, and the value."""
    return param.id, param._off * 3 + param._category, param._tensor


def put_together(id: ParamId, form: int, tensor: Tensor) -> Param:
    """The inverse, which takes over the new object `tensor` and never looks at its array."""
    param: Param = _new(Param)
    param.id, param._off, param._category, param._tensor = id, form // 3, form % 3, tensor
    tensor._node = leaf() if form == 0 and tensor._quantized is None else None
    tensor._shared = True
    return param


def _carry(device: Device, grad: Array) -> Array:
    # A traced gradient cannot leave JAX. It stays, so that the moved parameter still gets its own.
    return grad if is_tracer(grad) else wrap(grad).to_device(device)._array


def _restore(id: ParamId, tensor: Tensor, off: int) -> Param:
    param: Param = Param(tensor, id=id)
    return param._with(tensor, off)


def describe(tensor: Tensor) -> str:
    """Dtype and shape, such as `float32[64, 10]`, without making a lazy value."""
    if pending(tensor) is None and tensor._quantized is None:
        array = tensor._array
        if not hasattr(array, "shape"):  # JAX's tree functions put any object in a leaf.
            return repr(array)
    small = tensor._quantized
    dtype = tensor.dtype.name if small is None else f"int{small.scheme.bits}"
    return f"{dtype}{list(tensor.shape)}"

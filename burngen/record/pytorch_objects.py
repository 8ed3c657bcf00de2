"""The allow-list for a PyTorch pickle, and the walk that names its tensors."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from burngen.record.arrays import MAX_RANK, dtype_named
from burngen.record.faults import Unreadable, plain
from burngen.record.limits import Limits, check

SAVE_STATE_DICT = "In PyTorch, save the weights alone: torch.save(model.state_dict(), path)"

_STORAGES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    # Quantized tensors are not read, but their storages must be passed over.
    "QInt8": "int8",
    "QInt32": "int32",
    **dict.fromkeys(["QUInt8", "QUInt4x2", "QUInt2x4"], "uint8"),
}
_NEWER_DTYPES = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2")
_DTYPES = {
    **{f"torch.{kind}Storage": dtype for kind, dtype in _STORAGES.items()},
    **{f"torch.cuda.{kind}Storage": dtype for kind, dtype in _STORAGES.items()},
    **{f"torch.{dtype}": dtype for dtype in (*_STORAGES.values(), *_NEWER_DTYPES)},
    "torch.storage.UntypedStorage": "uint8",
}
# What training scripts keep beside the weights. These are skipped.
_METADATA = {
    f"{module}.{name}"
    for modules, names in [
        ("builtins __builtin__", "set frozenset bytes bytearray complex slice range xrange"),
        ("builtins __builtin__", "int long float bool str unicode list tuple dict"),
        ("_codecs", "encode"),
        ("argparse", "Namespace"),
        ("types", "SimpleNamespace"),
        ("datetime", "date time datetime timedelta timezone"),
        ("pathlib pathlib._local", "Path PosixPath WindowsPath PurePosixPath PureWindowsPath"),
        ("numpy", "dtype ndarray"),
        ("numpy.core.multiarray numpy._core.multiarray", "scalar _reconstruct"),
        ("numpy.core.numeric numpy._core.numeric", "_frombuffer"),
        ("torch", "Size device Tensor"),
        ("torch.nn.parameter", "Parameter"),
        ("torch.torch_version", "TorchVersion"),
    ]
    for module in modules.split()
    for name in names.split()
}
# Tensors that cannot be read. Each blocks only itself.
_UNSUPPORTED = {
    ("torch._utils._rebuild_sparse",): "is a sparse tensor. In PyTorch, save its to_dense()",
    ("torch._utils._rebuild_qtensor", "torch.qint", "torch.quint", "torch.per_"): (
        "is a quantized tensor. In PyTorch, save its dequantize()"
    ),
    ("torch._utils._rebuild_meta",): "is a meta tensor, which has no values",
    ("torch._utils._rebuild_nested",): "is a nested tensor. In PyTorch, save its unbind()",
    ("torch.float", "torch.complex32", "torch.bits", "torch.int", "torch.uint"): (
        "has a dtype that burngen lacks. In PyTorch, save its float()"
    ),
}


@dataclass(eq=False, repr=False, slots=True)
class Pairs:
    """A dict, kept as (key, value) pairs so that no key from a file is ever hashed."""

    items: list[Any] = field(default_factory=list)


@dataclass(eq=False, repr=False, slots=True)
class Refused:
    """Stands for an object that cannot be read, and for whatever is made of it."""

    reason: str
    is_tensor: bool = False


class Storage(NamedTuple):
    """A run of elements, stored outside the pickle under `key`."""

    key: str
    dtype: np.dtype[Any]
    nbytes: int
    start: int  # In elements. Only the oldest files have storages within storages.


@dataclass(frozen=True, slots=True)
class View:
    """A tensor, as a place in a storage. Offset and strides count elements."""

    storage: Storage
    dtype: np.dtype[Any]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    negated: bool
    conjugated: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Vocabulary:
    """Stand-ins for what `torch.save` names. Collects the storages that the pickle mentions.

    Args:
        partial: Only a part of the file is wanted, so what cannot be read may lie outside it.
    """

    def __init__(self, *, partial: bool) -> None:
        self.storages: dict[str, Storage] = {}
        self._partial = partial

    def find(self, name: str) -> object:
        """The stand-in for a dotted name, callable if the pickle may call it."""
        if name in _BUILDERS:
            return _BUILDERS[name]
        if name in _DTYPES:
            return dtype_named(_DTYPES[name])
        if name in _METADATA:
            return _skipped
        for starts, problem in _UNSUPPORTED.items():
            if name.startswith(starts):
                return Refused(problem, is_tensor=True)
        return self._refused(
            f"it holds the Python object {plain(name)}, as a whole pickled model does, and burngen "
            f"runs no code from a file. {SAVE_STATE_DICT}",
            ". If the weights lie beside that, pass PyTorchFileRecorder(key=...)",
        )

    def persistent(self, reference: Any) -> Storage | Refused:
        """The stand-in for an object stored outside the pickle."""
        match reference:
            case ("storage", Refused() as refused, *_):
                return refused
            case ("module", *_):
                return self._refused(f"it holds a whole pickled model. {SAVE_STATE_DICT}")
            case ("storage", _, _, _, _):  # Only the older container has a sixth item.
                return self.persistent((*reference, None))
            case ("storage", np.dtype() as dtype, str(key), _, count, None | (_, _, _) as part):
                start = 0 if part is None else _natural(part[1])
                storage = Storage(key, dtype, _natural(count) * dtype.itemsize, start)
                if self.storages.setdefault(key, storage).nbytes != storage.nbytes:
                    raise Unreadable(f"it gives two sizes for storage {plain(key)}")
                return storage
        raise ValueError("not a storage")

    def _refused(self, reason: str, repair: str = "") -> Refused:
        if not self._partial:
            raise Unreadable(reason + repair)
        return Refused(reason)


def _natural(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 63:
        raise ValueError("not a size")
    return value


def _skipped(*_: object) -> None:
    return None


def _dict(items: Any = ()) -> Pairs:
    pairs = items.items if isinstance(items, Pairs) else items
    return Pairs([(key, value) for key, value in pairs])


def _view(
    storage: Any, offset: Any, shape: Any, strides: Any, dtype: Any = None, flags: Any = None
) -> View:
    if not isinstance(storage, Storage) or not len(shape) == len(strides) <= MAX_RANK:
        raise ValueError("not a tensor")
    dtype = storage.dtype if dtype is None else dtype
    shape, strides = tuple(map(_natural, shape)), tuple(map(_natural, strides))
    offset = storage.start + _natural(offset)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if 0 not in shape and (last + 1) * dtype.itemsize > storage.nbytes:
        raise Unreadable(
            f"a tensor of shape {shape} reaches past the {storage.nbytes:,} bytes of its storage"
        )
    # PyTorch negates and conjugates lazily, and saves the pending operation as a flag.
    pending = [name for name, on in flags.items[:2] if on is True] if flags else []
    return View(storage, dtype, offset, shape, strides, "neg" in pending, "conj" in pending)


def _tensor_v2(*arguments: Any) -> View:
    storage, offset, shape, strides = arguments[:4]
    return _view(storage, offset, shape, strides, None, *arguments[6:7])


def _tensor_v3(*arguments: Any) -> View:
    if not isinstance(arguments[6], np.dtype):
        raise ValueError("not a dtype")
    return _view(*arguments[:4], *arguments[6:8])


def _unwrapped(tensor: object, *_: object) -> View:
    if not isinstance(tensor, View):
        raise ValueError("not a tensor")
    return tensor


def _with_attributes(build: Any, _kind: object, arguments: Any, _state: object) -> View:
    if build not in (_tensor_v2, _tensor_v3) or len(arguments) > 8:
        raise ValueError("not a tensor")
    return _unwrapped(build(*arguments))


_BUILDERS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": _dict,
    "collections.Counter": _dict,
    "collections.defaultdict": lambda *_: Pairs(),
    "collections.deque": lambda *_: [],
    "torch.serialization._get_layout": _skipped,
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_parameter": _unwrapped,
    "torch._utils._rebuild_parameter_with_state": _unwrapped,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _unwrapped,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
}


class _Branch(NamedTuple):
    """A tensor, or a container cut down to what holds tensors, with its size once unfolded."""

    content: "View | Refused | list[tuple[str, _Branch]]"
    tensors: int
    name_bytes: int
    depth: int


def named_views(root: Any, limits: Limits, key: str | None) -> dict[str, View | Refused]:
    """The tensors below `key` by dotted path. A file of one bare tensor names it "tensor"."""
    if _is_tensor(root) and key is None:
        return {"tensor": root}
    wanted = root if key is None else _below(f"{key}.", root)
    views: dict[str, View | Refused] = {}
    for path, view in _unfold(_measure(wanted, {}, 0, limits), ""):
        if path in views:
            raise Unreadable(f"two of its tensors are both named {plain(path)}")
        views[path] = view
    if key is not None and not views:
        keys = list(dict.fromkeys(name.partition(".")[0] for name in _members(root)))
        choice = ", ".join(plain(name) for name in keys[:20])
        repair = f"Its keys: {choice}" if keys else "Leave the key out"
        raise Unreadable(f"it has no tensors below the key {key!r}. {repair}")
    return views


def _is_tensor(node: object) -> bool:
    return isinstance(node, View) or (isinstance(node, Refused) and node.is_tensor)


def _pairs(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, Refused):
        raise Unreadable(f"what the key names {node.reason}" if node.is_tensor else node.reason)
    if isinstance(node, Pairs):
        return node.items
    return enumerate(node) if type(node) in (list, tuple) else ()


def _members(node: object) -> dict[str, Any]:
    return {str(key): value for key, value in _pairs(node) if isinstance(key, str | int)}


def _below(prefix: str, node: object) -> Pairs:
    """What lies below a path that ends in a dot. A key may hold dots itself."""
    if not prefix:
        return Pairs(list(_pairs(node)))
    found = Pairs()
    for name, value in _members(node).items():
        if name.startswith(prefix):
            found.items.append((name.removeprefix(prefix), value))
        elif prefix.startswith(f"{name}."):
            found.items += _below(prefix.removeprefix(f"{name}."), value).items
    return found


def _measure(node: Any, seen: dict[int, _Branch | None], depth: int, limits: Limits) -> _Branch:
    """Visit each container once, since sharing can make the unfolded tree exponentially large."""
    if _is_tensor(node):
        return _Branch(node, 1, 0, 0)
    if type(node) not in (Pairs, list, tuple, Refused):
        return _Branch([], 0, 0, 0)
    if id(node) in seen:
        if (known := seen[id(node)]) is None:
            raise Unreadable("it holds a container that contains itself")
        return known
    check(limits, "depth", depth + 1)
    seen[id(node)] = None
    children, tensors, name_bytes, height = [], 0, 0, 0
    for key, value in _pairs(node):
        child = _measure(value, seen, depth + 1, limits)
        if not child.tensors:
            continue
        if not isinstance(key, str | int):
            raise Unreadable("it keeps tensors under a key that is neither a string nor an integer")
        children.append((str(key), child))
        tensors += child.tensors
        name_bytes += child.name_bytes + child.tensors * (len(str(key)) + 1)
        height = max(height, child.depth + 1)
    check(limits, "tensors", tensors)
    check(limits, "header_bytes", name_bytes)
    check(limits, "depth", height)
    seen[id(node)] = branch = _Branch(children, tensors, name_bytes, height)
    return branch


def _unfold(branch: _Branch, prefix: str) -> Iterator[tuple[str, View | Refused]]:
    if not isinstance(branch.content, list):
        yield prefix[:-1], branch.content
    else:
        for name, child in branch.content:
            yield from _unfold(child, f"{prefix}{name}.")

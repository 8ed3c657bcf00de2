"""The two ways in which Burn names an optimizer's state, and how it is stored in half precision.

Its recorders have `<id as text>.V1.Rank2.momentum.time`, which is the form used inside burngen.
Burn 0.22 has `<id in decimal>.momentum.time` in a burnpack, and the rank in `<id>.__rank`.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from burngen.record.arrays import kind_of
from burngen.record.faults import Unreadable
from burngen.record.ids import id_text, parse_id
from burngen.record.stored import Stored
from burngen.record.tree import is_counter

MASTER = "_master"
"""The name, in a half-precision parameter's state, of its value in float32."""
ENTRY = re.compile(r"([^.]+)\.V1\.Rank(\d+)\.(.+)")
# Never rounded to float16: a master exists to keep more digits than that, and centered RmsProp
# divides by the small difference of these two averages.
_EXACT = (f".{MASTER}", ".square_avg", ".grad_avg")
_RANK = re.compile(r"([0-9]{1,20})\.__rank")


def for_burnpack(tensors: Mapping[str, Stored]) -> tuple[Mapping[str, Stored], dict[str, int]]:
    """The tensors and scalars of a burnpack. Anything but an optimizer's state stays as it is."""
    renamed, scalars = {}, {}
    for name, tensor in tensors.items():
        if tensor.id is not None or not (entry := ENTRY.fullmatch(name)):
            return tensors, {}
        id = int(parse_id(entry[1]))
        scalars[f"{id}.__rank"] = int(entry[2])
        if is_counter(name, tensor) and ".state." not in name:
            scalars[f"{id}.{entry[3]}"] = int(tensor.read())
        else:
            renamed[f"{id}.{entry[3]}"] = replace(tensor, id=id)
    return renamed, scalars


def for_recorders(tensors: Mapping[str, Stored]) -> dict[str, Stored]:
    """The reverse of `for_burnpack`, for what was read from a file of any kind."""
    prefixes = {
        found[1]: f"{id_text(int(found[1]))}.V1.Rank{count(tensor)}"
        for name, tensor in tensors.items()
        if (found := _RANK.fullmatch(name)) and int(found[1]) < 1 << 64
    }
    renamed = {}
    for name, tensor in tensors.items():
        id, _, field = name.partition(".")
        if id not in prefixes:
            renamed[name] = tensor
        elif field != "__rank":
            if tensor.id is None and tensor.dtype == np.uint64:
                tensor = Stored.of(np.array(count(tensor), np.int64))
            renamed[f"{prefixes[id]}.{field}"] = replace(tensor, id=None)
    return renamed


def in_half(path: str, tensor: Stored) -> Stored:
    """`tensor` in float16 if that keeps three digits of every element, and else as it is.

    A step divides by the root of a second moment, so one that became 0 would be far too long.
    """
    if kind_of(tensor.dtype) != "float" or path.endswith(_EXACT):
        return tensor
    sizes, half = np.abs(tensor.read()), np.finfo(np.float16)
    if not ((sizes == 0) | ((sizes >= half.smallest_normal) & (sizes <= half.max))).all():
        return tensor
    return Stored.deferred(tensor.shape, half.dtype, lambda: tensor.read().astype(half.dtype))


def count(stored: Stored) -> int:
    """A parameter's rank, or the number of steps that it has taken."""
    if stored.shape or kind_of(stored.dtype) != "int" or not 0 <= int(stored.read()) < 1 << 63:
        raise Unreadable("it is corrupt: a parameter's time or rank is not a count")
    return int(stored.read())

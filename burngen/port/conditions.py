"""What the conditions of `spellings.txt` may ask about an argument."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from burngen.port.values import Value


class Unknown(Exception):
    """The question has no sure answer, so the row does not fit."""


def known(value: Value) -> Any:
    if not value.is_known:
        raise Unknown
    return value.only


def known_not(value: Value, *others: object) -> bool:
    return all(other not in value.samples for other in others)


def unseen(value: Value) -> bool:
    return not value.present


def tensor(value: Value) -> bool:
    return value.holds(torch.Tensor)


def floats(value: Value) -> bool:
    return tensor(value) and all(one.is_floating_point() for one in value.present)


def bools(value: Value) -> bool:
    return tensor(value) and all(one.dtype == torch.bool for one in value.present)


def integer(value: Value) -> bool:
    return value.holds(int)


def sequence(value: Value) -> bool:
    return value.holds(list, tuple, np.ndarray)


def is_size(value: Value) -> bool:
    return value.holds(int, torch.Size)


def is_dtype(value: Value) -> bool:
    return value.holds(torch.dtype)


def is_device(value: Value) -> bool:
    return value.is_none or value.holds(torch.device, str)


def ranks(value: Value) -> set[int]:
    return {one.ndim for one in value.present}


def shapes(value: Value) -> set[tuple[int, ...]]:
    return {np.shape(one) for one in value.present}


def sizes(value: Value, axis: Value) -> set[int]:
    """Those that were seen along an axis, or along several."""
    axes = [int(one) for each in axis.present for one in np.ravel(each)]
    return {one.shape[at] for one in value.present for at in axes if -one.ndim <= at < one.ndim}


def is_one(value: Value) -> bool:
    return value.is_exact and all(np.all(np.equal(one, 1)) for one in value.samples)


def is_order(value: Value) -> bool:
    """Whether burngen has this norm."""
    return all(one == "fro" or (one != "nuc" and one >= 1) for one in value.present)


def has_none(value: Value) -> bool:
    return any(isinstance(one, list | tuple) and None in one for one in value.samples)


def fills(input: Value, axis: Value, index: Value) -> bool:
    """Whether an index is as large as its input on the other axes. PyTorch never broadcasts it."""
    at = known(axis)
    whole, part = ({tuple(np.delete(one, at)) for one in shapes(x)} for x in (input, index))
    return bool(whole) and whole == part

"""The kernels of neural networks that each backend runs in its own way.

Each family has a file per backend, with the same functions of raw arrays.
"""

import functools
import importlib
from types import ModuleType

from burngen.backend import Array, backend_of
from burngen.backend.kernels.window import Window

__all__ = ["Window", "attention_of", "lstm_of", "pointwise", "sequences", "windows"]


def attention_of(array: Array) -> ModuleType:
    """The attention of this array's backend."""
    return _kernels(backend_of(array).name, "attention")


def lstm_of(array: Array) -> ModuleType:
    """The LSTM's loop of this array's backend."""
    return _kernels(backend_of(array).name, "lstm")


def pointwise(array: Array) -> ModuleType:
    """The activations and reductions of this array's backend."""
    return _kernels(backend_of(array).name, "pointwise")


def sequences(array: Array) -> ModuleType:
    """The caches and loops of this array's backend."""
    return _kernels(backend_of(array).name, "sequences")


def windows(array: Array) -> ModuleType:
    """The convolution and pooling of this array's backend."""
    return _kernels(backend_of(array).name, "windows")


@functools.cache
def _kernels(backend: str, family: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{backend}_{family}")

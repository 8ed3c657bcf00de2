"""The kernels of neural networks that each backend runs in its own way.

Each family has a file per backend, with the same functions of raw arrays.
"""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType

from burngen.backend import Array, backend_of
from burngen.backend.kernels.window import Window

__all__ = ["Window", "attention_of", "lstm_of", "pointwise", "sequences", "windows"]


def _family(name: str) -> Callable[[Array], ModuleType]:
    """The function that gives a family's file for the backend of an array."""
    load = functools.cache(lambda backend: importlib.import_module(f"{__name__}.{backend}_{name}"))
    return lambda array: load(backend_of(array).name)


attention_of = _family("attention")
lstm_of = _family("lstm")  # The LSTM's loop.
pointwise = _family("pointwise")  # Activations and reductions.
sequences = _family("sequences")  # Caches and loops.
windows = _family("windows")  # Convolution and pooling.

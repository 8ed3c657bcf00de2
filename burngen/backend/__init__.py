"""NumPy and JAX behind one small protocol. JAX is imported only once it is asked for."""

from burngen.backend.device import Device, DeviceLike, default_device, set_backend, use_backend
from burngen.backend.hooks import on_jax_import
from burngen.backend.numpy_backend import NUMPY
from burngen.backend.protocol import Array, Backend
from burngen.backend.registry import backend_named, backend_of, is_tracer, trace_level

__all__ = [
    "NUMPY",
    "Array",
    "Backend",
    "Device",
    "DeviceLike",
    "backend_named",
    "backend_of",
    "default_device",
    "is_tracer",
    "on_jax_import",
    "set_backend",
    "trace_level",
    "use_backend",
]

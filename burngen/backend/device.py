"""Devices, and the choice of the default one."""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NoReturn, TypeAlias

from burngen.backend.context import context, override
from burngen.errors import DeviceError, UndeclaredError

_JAX_SPEC = re.compile(r"jax(?::([a-z]+)(?::([0-9]+))?)?")
_INTERNED: dict[str, Device] = {}


@functools.cache
def import_jax() -> Any:
    """The `jax` package, or an error that says how to install it."""
    try:
        return importlib.import_module("jax")
    except ImportError as error:
        raise DeviceError(
            f"The JAX backend needs the jax package, which cannot be imported ({error}). "
            "Install it with: pip install 'burngen[jax]'"
        ) from error


def default_handle() -> Any:
    """The `jax.Device` on which JAX puts new arrays."""
    jax = import_jax()
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def _find_handle(spec: str, platform: str, index: int | None) -> Any:
    """The `jax.Device` that `spec` names."""
    jax = import_jax()
    try:
        return (
            jax.local_devices(backend=platform)[0]
            if index is None
            else jax.devices(platform)[index]
        )
    except (RuntimeError, IndexError):
        found = ", ".join(repr(name_of(handle)) for handle in jax.devices())
        raise DeviceError(f"There is no device {spec!r}. JAX has {found}.") from None


@functools.cache
def name_of(handle: Any) -> str:
    """The canonical name of a `jax.Device`, such as "jax:cpu:1"."""
    return f"jax:{handle.platform}:{import_jax().devices(handle.platform).index(handle)}"


class Device:
    """Where a tensor lives: `"numpy"`, `"jax"`, `"jax:cpu:1"` or `"jax:gpu:0"`.

    `"jax"` is JAX's default device. A device equals every string that names it, and such a
    string is accepted wherever a device is.
    """

    __slots__ = ("_name", "backend", "handle")

    _name: str
    backend: Literal["numpy", "jax"]
    """The name of the backend."""
    handle: Any
    """The `jax.Device`, or None on NumPy."""

    def __new__(cls, spec: DeviceLike) -> Device:
        if isinstance(spec, Device):
            return spec
        if isinstance(spec, str) and spec in _INTERNED:
            return _INTERNED[spec]
        match = _JAX_SPEC.fullmatch(spec) if isinstance(spec, str) else None
        if match is None:
            raise DeviceError(
                f"Unknown device {spec!r}. Expected 'numpy', 'jax', "
                "or one of JAX's devices, such as 'jax:cpu:1' or 'jax:gpu:0'."
            )
        platform, index = match.groups()
        if platform is None:
            handle = default_handle()
        else:
            handle = _find_handle(spec, platform, None if index is None else int(index))
        name = name_of(handle)
        return _INTERNED.get(name) or _intern(name, "jax", handle)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return self is other
        try:
            return other.startswith(self.backend) and Device(other) is self
        except DeviceError:
            return False

    def __hash__(self) -> int:
        return hash(self._name)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise UndeclaredError(f"Cannot set {name!r}: a Device is immutable.")

    def __reduce__(self) -> tuple[type[Device], tuple[str]]:
        return Device, (self._name,)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Device({self._name!r})"


DeviceLike: TypeAlias = Device | str


def _intern(name: str, backend: str, handle: Any) -> Device:
    device = object.__new__(Device)
    for slot, value in (("_name", name), ("backend", backend), ("handle", handle)):
        object.__setattr__(device, slot, value)
    return _INTERNED.setdefault(name, device)


HOST = _intern("numpy", "numpy", None)


_default: DeviceLike | None = None
"""What `set_backend` chose."""


def _checked(device: DeviceLike) -> DeviceLike:
    # Plain "jax" stays a name: resolving it starts JAX's runtime, too early for jax.distributed.
    if isinstance(device, str) and device == "jax":
        import_jax()
        return device
    return Device(device)


def set_backend(device: DeviceLike) -> None:
    """Choose the default device of all threads: `"numpy"`, `"jax"`, or any other device."""
    global _default
    _default = _checked(device)


@contextmanager
def use_backend(device: DeviceLike) -> Iterator[None]:
    """Choose the default device for this thread, within a `with` block."""
    with override(device=_checked(device)):
        yield


def default_device() -> Device:
    """Where new tensors go: by `use_backend`, `set_backend` or `BURNGEN_BACKEND`, else NumPy."""
    if (chosen := context.device or _default) is not None:
        return Device(chosen)
    try:
        return Device(os.environ.get("BURNGEN_BACKEND") or HOST)
    except DeviceError as error:
        raise DeviceError(f"BURNGEN_BACKEND: {error}") from None

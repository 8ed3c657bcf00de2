"""Checks of the inputs of layers that take several, or that are made of other layers."""

from burngen.errors import DeviceError, DTypeError, ShapeError
from burngen.tensor import Tensor
from burngen.tensor.advice import mask_advice


def expect(place: str, name: str, x: object, *axes: int | str) -> tuple[int, ...]:
    """The shape of tensor `x`, which must fit `axes`.

    An axis is a size, or a name that stands for any size. The first may be "...".
    """
    if not isinstance(x, Tensor):
        raise DTypeError(
            f"{place}: expected {name} to be a Tensor, got {type(x).__name__}. "
            "Wrap it in bg.Tensor()."
        )
    shape = x.shape
    if len(shape) >= len(axes) - 1 if axes[0] == "..." else len(shape) == len(axes):
        for size, axis in zip(reversed(shape), reversed(axes), strict=False):
            if size != axis and type(axis) is not str:
                break
        else:
            return shape
    expected = ", ".join(map(str, axes))
    raise ShapeError(f"{place}: expected {name} of shape [{expected}], got {shape}.")


def expect_mask(place: str, name: str, mask: Tensor, like: Tensor, *axes: int | str) -> None:
    """As `expect`, for bools on the backend of `like`."""
    expect(place, name, mask, *axes)
    expect_backend(place, name, mask, like)
    if mask.dtype != bool:
        raise DTypeError(
            f"{place}: expected {name} to be bool, with true meaning masked, got {mask.dtype}. "
            + mask_advice(mask.dtype)
        )


def expect_backend(place: str, name: str, x: Tensor, like: Tensor) -> None:
    """`x` must be on the backend of `like`."""
    if x.device.backend != like.device.backend:
        raise DeviceError(
            f"{place}: expected {name} on {like.device}, got {x.device}. Move it with to_device()."
        )

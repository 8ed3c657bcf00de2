"""Make an operation's complaint about its input name the layer that called it."""

import functools
import re
from collections.abc import Callable
from typing import TypeVar, cast

from burngen.errors import DeviceError, DTypeError, IndexingError, ShapeError
from burngen.tensor import Tensor

Forward = TypeVar("Forward", bound=Callable[..., Tensor])


def names_layer(forward: Forward) -> Forward:
    """Decorate `forward(self, x)`, so that "conv2d: expected..." reads "Conv2d: expected...".

    The operations check their own inputs; this way a layer pays for no second check.
    """

    @functools.wraps(forward)
    def named(self: object, x: Tensor) -> Tensor:
        try:
            return forward(self, x)
        except (ShapeError, DTypeError, DeviceError, IndexingError) as error:
            complaint = re.sub(r"^\w+: ", "", str(error))
            error.args = (f"{type(self).__name__}: {complaint}",)
            raise

    return cast(Forward, named)

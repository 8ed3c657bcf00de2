"""Names that have moved, which pickles and generated copies of the first release still use."""

import sys
from typing import Any

from burngen import base, checkpoint, core
from burngen.nn import layer_errors
from burngen.tensor import Tensor
from burngen.tensor.ops import attention

sys.modules["burngen.core.module"] = base
sys.modules["burngen.optim.checkpoint"] = checkpoint


def _attend(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
    return attention.attend_heads(query, key, value, None, *rest, scale=None, **options)


# The copies that `burngen gen` made of the built-in layers import these.
sys.modules["burngen.nn.blame"] = layer_errors
vars(core)["Module"] = base.Module
vars(attention)["attend"] = _attend

"""What cannot be exported and why, and the checks that an export leaves out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from burngen.backend import tracing
from burngen.core import undeclared
from burngen.export.recording import StandIn, current, is_symbolic, refuse
from burngen.export.registry import RULES, lowers, refuses, skips
from burngen.nn import attention_cache
from burngen.tensor import Tensor, autodiff, random
from burngen.tensor.ops import ctc, loss, norm, updates
from burngen.tensor.primitive import _Operation
from burngen.transforms.scan import scan

skips(tracing.require_range, tracing.insist_range, loss._require_probabilities)
skips(undeclared.check_undeclared)  # The capture puts its own methods on the modules.

for _draw in (random.uniform, random.normal, random.integers, random.bernoulli):
    refuses(
        _draw,
        "Random numbers cannot be exported. Pass them in as an input. For dropout, use nn.Dropout "
        "or pass training=self.training.",
    )
for _function in (autodiff.require_grad, autodiff.backward):
    refuses(_function, "Gradients cannot be exported. Export a method that computes none.")
for _use in (attention_cache.extended, attention_cache.contents):
    refuses(
        _use,
        "An AttentionCache is state that forward writes, which cannot be exported. "
        "Pass cache=None.",
    )
refuses(scan, "bg.scan cannot be exported. Write a Python loop over a fixed number of steps.")
refuses(
    norm.batch_norm_training,
    "This BatchNorm is in training mode, so it is not held by the model. Keep it in a field.",
)
refuses(
    ctc.ctc_loss,
    "ctc_loss cannot be exported. Export a method that gives the log-probabilities.",
)


@lowers(updates.updated)
def _updated(x: Tensor, key: Any, value: Any, how: str) -> Tensor:
    refuse(
        f"at[...].{how} cannot be exported. For a block write x.slice_assign(ranges, value), "
        "for a mask bg.where(mask, value, x), and for a sum by index a product with F.one_hot."
    )


_STATE = "writes state, which an exported model cannot keep. Return the new value as an output."


def _before_change(original: Any, owner: object, what: str, undo: Any) -> None:
    if id(owner) in current().held:
        refuse(f"{what} {_STATE}")


def _inplace(original: Any, x: Tensor, *args: Any, **kwargs: Any) -> None:
    if id(x) in current().held or not is_symbolic(x):
        refuse(f"inplace {_STATE}")
    original(x, *args, **kwargs)


def _prepare(original: Any, operation: _Operation, inputs: Sequence[Any], *args: Any) -> Any:
    """A primitive that has no rule comes here with its stand-ins."""
    if is_symbolic(inputs):
        refuse(
            f"The primitive {operation.rule.name} works on raw arrays, so it cannot be exported. "
            "Write it with burngen's operations, at least where self.training is false."
        )
    return original(operation, inputs, *args)


def _item(original: Any, x: Tensor) -> Any:
    return StandIn.refuse() if is_symbolic(x) else original(x)


RULES[tracing.before_change], RULES[autodiff.inplace] = _before_change, _inplace
RULES[_Operation.prepare], RULES[Tensor.item] = _prepare, _item

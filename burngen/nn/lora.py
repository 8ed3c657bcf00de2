"""Low-rank adaptation: small matrices train beside frozen weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from glob import escape
from typing import Any, TypeVar

from burngen.backend.context import restores_context
from burngen.base import Module
from burngen.containers import join
from burngen.core import Param, ParamId, TorchName, map_modules, tree
from burngen.core.calls import hook
from burngen.core.must_use import warn_if_unused
from burngen.core.param import FROZEN
from burngen.core.records import Record
from burngen.core.schema import ModuleType, Options, Schema, classify, schema_of
from burngen.derive import module, typed
from burngen.errors import ArgumentError
from burngen.nn import init
from burngen.nn.linear import Linear
from burngen.tensor import Tensor, linear, no_grad
from burngen.tensor.dtypes import FLOAT32, is_half
from burngen.tensor.grad_mode import without_autocast
from burngen.tensor.ops import settings
from burngen.tensor.ops.inputs import floats

M = TypeVar("M")
_ADAPTER = "weight.lora"


@module
class LoraAdapter(typed.LoraAdapter):
    """The change `scale * a @ b` to a weight."""

    a: Param
    b: Param
    scale: float

    _is_adapter = True  # A Quantizer leaves it in floats, so that it goes on training.


class LoraLinear(Linear):
    """A `Linear` with an adapter, which `apply_lora` makes.

    Burn keeps the adapter inside the weight, at `weight.lora`. No annotation can declare a field of
    that name, so this class states its schema itself and takes `Module`'s reflective methods.
    """

    _weight, _bias = schema_of(Linear).fields
    _adapter = classify("LoraLinear", _ADAPTER, ModuleType("LoraAdapter", LoraAdapter), Options())
    __burngen__ = Schema("LoraLinear", (_weight, _adapter, _bias))

    def __init__(self, layer: Linear, adapter: LoraAdapter) -> None:
        vars(self).update({"weight": layer.weight, _ADAPTER: adapter, "bias": layer.bias})
        if not layer.training:
            vars(self)["__inference__"] = True

    @property
    def lora(self) -> LoraAdapter:
        """The adapter."""
        return vars(self)[_ADAPTER]  # type: ignore[no-any-return]

    @property  # type: ignore[override]
    @restores_context
    def weight(self) -> Tensor:
        """The adapted weight, on the tape, so that a layer that reads it uses the adapter too."""
        base: Param = vars(self)["weight"]
        with without_autocast():  # `merge_lora` stores this.
            return _changed(base, (self.lora.a * self.lora.scale) @ self.lora.b)

    @weight.setter
    def weight(self, base: Param) -> None:
        vars(self)["weight"] = base

    def forward(self, x: Tensor) -> Tensor:
        base, lora = vars(self)["weight"], self.lora
        x = floats("Linear", x, base)
        return _changed(linear(x, base, self.bias), linear(linear(x, lora.a) * lora.scale, lora.b))

    def __pytorch__(self) -> list[TorchName]:
        refusal = (
            "it has a LoRA adapter, which PyTorch would pass over, leaving the untuned model. "
            'Save nn.merge_lora(model), or the adapters alone with only="*.lora".'
        )
        return [TorchName("weight", "weight", transpose=True, refusal=refusal)]


def _changed(x: Tensor, change: Tensor) -> Tensor:
    """`x + change` in the dtype of `x`, which may be narrower than the adapter's."""
    total = x + change
    return total if total.dtype == x.dtype else total.astype(x.dtype)


for _name in ("visit", "map", "collect_devices", "into_record", "load_record"):
    setattr(LoraLinear, _name, vars(Module)[_name])
LoraLinear.Record = type(  # type: ignore[misc, assignment]
    "Record",
    (Record,),
    {"__module__": __name__, "__qualname__": "LoraLinear.Record", "_bg_module": LoraLinear},
)
hook(LoraLinear)


def apply_lora(model: M, glob: str | Iterable[str], rank: int, alpha: float | None = None) -> M:
    """A model in which only adapters train, with a new one on each `Linear` that `glob` matches.

    Such a layer computes with `weight + (alpha / rank) * a @ b`. As in Burn, `a` starts normal
    with deviation `1 / rank` and `b` as zeros, so the results are at first unchanged, and their
    paths are `weight.lora.a` and `weight.lora.b`. The weight may be quantized. Over a weight of
    16 bits they are float32, and the layer's result keeps its dtype. Earlier adapters stay as they
    are.

    Args:
        model: Any module.
        glob: One or several, on the paths of the layers or of their weights.
        rank: The width between `a` and `b`.
        alpha: Left out, it equals `rank`.
    """
    tree.check_is_module(model, "apply_lora")
    rank = settings.count("apply_lora", "rank", rank)
    scale = 1.0 if alpha is None else settings.number("apply_lora", "alpha", alpha, above=0) / rank
    layers = [(join(p, "weight"), x) for p, x, _ in tree.walk(model) if isinstance(x, Linear)]
    if not layers:
        raise ArgumentError(f"apply_lora: {type(model).__name__} has no Linear to adapt.")
    chosen = set(map(id, tree.select(layers, glob, "apply_lora")))
    if not chosen:
        raise ArgumentError("apply_lora: the list of globs is empty, so nothing would train.")
    paths = {path for path, layer in tree.named_modules(model) if id(layer) in chosen}

    def adapted(path: str, layer: Any) -> Any:
        if path not in paths:
            return layer
        if type(layer) is not Linear:
            repair = "Call merge_lora first" if type(layer) is LoraLinear else "Narrow the glob"
            raise ArgumentError(
                f"apply_lora: {path or 'the root'} is a {type(layer).__name__}, and only a plain "
                f"Linear takes an adapter. {repair}."
            )
        d_input, d_output = layer.weight.shape
        dtype = FLOAT32 if is_half(layer.weight.dtype) else layer.weight.dtype
        like: dict[str, Any] = {"dtype": dtype, "device": layer.weight.device}
        a = init.Normal(0, 1 / rank).param((d_input, rank), **like)
        b = init.Zeros().param((rank, d_output), **like)
        return LoraLinear(layer, LoraAdapter(a, b, scale))

    warn_if_unused("apply_lora", keep="model = nn.")
    return map_modules(_frozen_but_for_adapters(model), adapted)  # type: ignore[no-any-return]


def _frozen_but_for_adapters(model: Any) -> Any:
    training = [
        escape(join(path, name))
        for path, one in tree.named_modules(model)
        if isinstance(one, LoraAdapter)
        for name, param in one.named_params()
        if not param._off & FROZEN
    ]
    frozen = model.freeze()
    return frozen.unfreeze(training) if training else frozen


def merge_lora(model: M) -> M:
    """A model of plain `Linear`s again, with each adapter added to its weight.

    What was frozen stays so until `unfreeze`. A quantized weight that had an adapter becomes
    float, and one that was tied to another layer's becomes this layer's own.
    """
    tree.check_is_module(model, "merge_lora")
    modules = [one for _, one in tree.named_modules(model)]
    if not any(isinstance(one, LoraLinear) for one in modules):
        raise ArgumentError(f"merge_lora: {type(model).__name__} has no adapter to merge.")
    uses = Counter(x.id for _, x in tree.leaves(model) if isinstance(x, Param))
    places = Counter(vars(x)["weight"].id for _, x, _ in tree.walk(model) if type(x) is LoraLinear)
    owners = Counter(vars(one)["weight"].id for one in modules if type(one) is LoraLinear)

    def merged(path: str, layer: Any) -> Any:
        if not isinstance(layer, LoraLinear):
            return layer
        plain, base = object.__new__(Linear), vars(layer)["weight"]
        weight = base._with(layer.weight)
        if owners[base.id] > 1 or uses[base.id] > places[base.id]:
            weight.id = ParamId()
        vars(plain).update(vars(layer), weight=weight)
        del vars(plain)[_ADAPTER]
        return plain

    warn_if_unused("merge_lora", keep="model = nn.")
    return no_grad()(map_modules)(model, merged)

"""Low-rank adaptation: small matrices train beside frozen weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from glob import escape
from typing import Any, ClassVar, TypeVar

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
from burngen.nn.embedding import Embedding, ZeroRow
from burngen.nn.expect import expect
from burngen.nn.linear import Linear, TiedLinear
from burngen.tensor import Tensor, linear, no_grad
from burngen.tensor.dtypes import FLOAT32, is_half
from burngen.tensor.grad_mode import without_autocast
from burngen.tensor.ops import settings
from burngen.tensor.ops.inputs import floats
from burngen.tensor.ops.lookup import embedding

M = TypeVar("M")
_ADAPTER = "weight.lora"


@module
class LoraAdapter(typed.LoraAdapter):
    """The change `scale * a @ b` to a weight."""

    a: Param
    b: Param
    scale: float

    _is_adapter = True  # A Quantizer leaves it in floats, so that it goes on training.

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName(name, name, transpose=True) for name in ("a", "b")]  # As PEFT has them.


class Adapted:
    """What makes a layer one with an adapter. Only `apply_lora` and `load_lora` make those.

    Burn keeps the adapter inside the weight, at `weight.lora`. No annotation can declare a field of
    that name, so such a class has its schema stated here and takes `Module`'s reflective methods.
    """

    _plain: ClassVar[Any]
    _is_turned = False
    """Whether the weight is `[d_output, d_input]`."""

    def __init_subclass__(cls: Any) -> None:
        super().__init_subclass__()
        name, cls._plain = cls.__name__, cls.__bases__[-1]
        weight, *others = schema_of(cls._plain).fields
        adapter = classify(name, _ADAPTER, ModuleType("LoraAdapter", LoraAdapter), Options())
        cls.__burngen__ = Schema(name, (weight, adapter, *others))
        for method in ("visit", "map", "collect_devices", "into_record", "load_record"):
            setattr(cls, method, vars(Module)[method])
        members = {"__module__": __name__, "__qualname__": f"{name}.Record", "_bg_module": cls}
        cls.Record = type("Record", (Record,), members)
        hook(cls)

    def __init__(self, layer: Any, adapter: LoraAdapter) -> None:
        vars(self).update({"weight": layer.weight, _ADAPTER: adapter, **vars(layer)})

    @property
    def lora(self) -> LoraAdapter:
        """The adapter."""
        return vars(self)[_ADAPTER]  # type: ignore[no-any-return]

    @property
    @restores_context
    def weight(self) -> Tensor:
        """The adapted weight, on the tape, so that a layer that reads it uses the adapter too."""
        with without_autocast():  # `merge_lora` stores this.
            change = (self.lora.a * self.lora.scale) @ self.lora.b
            return _changed(vars(self)["weight"], change.T if self._is_turned else change)

    @weight.setter
    def weight(self, base: Param) -> None:
        vars(self)["weight"] = base

    def _with_change(self, result: Tensor, inner: Tensor) -> Tensor:
        """The plain layer's `result` with the adapter's share. `inner` is what `a` gave."""
        return _changed(result, linear(inner * self.lora.scale, self.lora.b))

    def __pytorch__(self) -> list[TorchName]:
        refusal = (
            "it has a LoRA adapter, which PyTorch would pass over, leaving the untuned model. "
            "Save nn.merge_lora(model), or the adapters alone with nn.save_lora."
        )
        return [TorchName("weight", "weight", transpose=self._plain is Linear, refusal=refusal)]


class LoraLinear(Adapted, Linear):  # type: ignore[misc]
    """A `Linear` with an adapter."""

    def forward(self, x: Tensor) -> Tensor:
        x = floats("Linear", x, base := vars(self)["weight"])
        return self._with_change(linear(x, base, self.bias), linear(x, self.lora.a))


class LoraTiedLinear(Adapted, TiedLinear):  # type: ignore[misc]
    """A `TiedLinear` with an adapter, which does not reach the layer that it is tied to."""

    _is_turned = True

    def forward(self, x: Tensor) -> Tensor:
        x = floats("TiedLinear", x, base := vars(self)["weight"])
        expect("TiedLinear", "an input", x, "...", base.shape[-1])
        return self._with_change(linear(x, base.T, self.bias), linear(x, self.lora.a))


class LoraEmbedding(Adapted, Embedding):  # type: ignore[misc]
    """An `Embedding` with an adapter."""

    def forward(self, x: Tensor) -> Tensor:
        rows = partial(embedding, x, padding_idx=self.padding_idx)
        return self._with_change(rows(vars(self)["weight"]), rows(self.lora.a))


_KINDS: dict[type, type[Adapted]] = {kind._plain: kind for kind in Adapted.__subclasses__()}


def _changed(x: Tensor, change: Tensor) -> Tensor:
    """`x + change` in the dtype of `x`, which may be narrower than the adapter's."""
    total = x + change
    return total if total.dtype == x.dtype else total.astype(x.dtype)


def apply_lora(model: M, glob: str | Iterable[str], rank: int, alpha: float | None = None) -> M:
    """A model in which only adapters train, with a new one on each layer that `glob` matches.

    A `Linear`, `TiedLinear` or `Embedding` takes one, and then computes with
    `weight + (alpha / rank) * a @ b`. As in Burn, `a` starts normal with deviation `1 / rank` and
    `b` as zeros, so the results are at first unchanged, and their paths are `weight.lora.a` and
    `weight.lora.b`. The row `padding_idx` of an embedding stays as it is. The weight may be
    quantized. Over a weight of 16 bits they are float32, and the layer's result keeps its dtype.
    Earlier adapters stay as they are, and a second call on frozen layers freezes nothing more.

    Adapters are never tied to each other. A file's adapters load only under the same `alpha`.

    Args:
        model: Any module.
        glob: One or several, on the paths of the layers or of their weights.
        rank: The width between `a` and `b`.
        alpha: Left out, it equals `rank`.
    """
    tree.check_is_module(model, "apply_lora")
    rank = settings.count("apply_lora", "rank", rank)
    scale = 1.0 if alpha is None else settings.number("apply_lora", "alpha", alpha, above=0) / rank
    if not (layers := adaptable(model)):
        raise ArgumentError(
            f"apply_lora: {type(model).__name__} has no Linear or Embedding to adapt."
        )
    chosen = tree.select(list(layers.items()), glob, "apply_lora")
    if not chosen:
        raise ArgumentError("apply_lora: the list of globs is empty, so nothing would train.")
    warn_if_unused("apply_lora", keep="model = nn.")
    return with_adapters(model, dict.fromkeys(map(id, chosen), (rank, scale)), "apply_lora")


def adaptable(model: object) -> dict[str, Any]:
    """The layers of the kinds that take an adapter, by each path of their weights."""
    return {join(p, "weight"): x for p, x, _ in tree.walk(model) if isinstance(x, (*_KINDS,))}


def with_adapters(model: M, plans: Mapping[int, tuple[int, float]], place: str) -> M:
    """As `apply_lora`, with a rank and a scale for each layer by its `id`."""
    modules = tree.named_modules(model)
    by_path = {path: plans.get(id(layer)) for path, layer in modules}

    def adapted(path: str, layer: Any) -> Any:
        if (plan := by_path[path]) is None:
            return layer
        if type(layer) not in _KINDS:
            repair = "Call merge_lora first" if isinstance(layer, Adapted) else "Leave it out"
            raise ArgumentError(
                f"{place}: {path or 'the root'} is a {type(layer).__name__}, and only a plain "
                f"Linear, TiedLinear or Embedding takes an adapter. {repair}."
            )
        (rank, scale), kind, weight = plan, _KINDS[type(layer)], layer.weight
        d_input, d_output = weight.shape[::-1] if kind._is_turned else weight.shape
        dtype = FLOAT32 if is_half(weight.dtype) else weight.dtype
        like: dict[str, Any] = {"dtype": dtype, "device": weight.device}
        first: init.Initializer = init.Normal(0, 1 / rank)
        if (row := getattr(layer, "padding_idx", None)) is not None:
            first = ZeroRow(first, row)
        a = first.param((d_input, rank), **like)
        b = init.Zeros().param((rank, d_output), **like)
        return kind(layer, LoraAdapter(a, b, scale))

    # An earlier call has frozen the rest. What was thawed since, such as a head, must not be
    # frozen again, or `save_lora` would leave it out.
    chosen = (param for _, x in modules if id(x) in plans for _, param in x.named_params()[:1])
    is_second = any(isinstance(x, Adapted) for _, x in modules)
    if not (is_second and all(weight._off & FROZEN for weight in chosen)):
        model = _frozen_but_for_adapters(model)
    return map_modules(model, adapted)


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


def without_adapter(layer: Any) -> Any:
    """The plain layer that `layer` was made from, which shares its parameters."""
    plain = object.__new__(layer._plain)
    vars(plain).update(vars(layer))
    del vars(plain)[_ADAPTER]
    return plain


def merge_lora(model: M) -> M:
    """A model of plain layers again, with each adapter added to its weight.

    What was frozen stays so until `unfreeze`. A quantized weight that had an adapter becomes
    float, and one that was tied to another layer's becomes this layer's own.
    """
    tree.check_is_module(model, "merge_lora")
    adapted = [one for _, one in tree.named_modules(model) if isinstance(one, Adapted)]
    if not adapted:
        raise ArgumentError(f"merge_lora: {type(model).__name__} has no adapter to merge.")
    uses = Counter(x.id for _, x in tree.leaves(model) if isinstance(x, Param))
    places = Counter(vars(x)["weight"].id for _, x, _ in tree.walk(model) if isinstance(x, Adapted))
    owners = Counter(vars(one)["weight"].id for one in adapted)

    def merged(path: str, layer: Any) -> Any:
        if not isinstance(layer, Adapted):
            return layer
        plain, base = without_adapter(layer), vars(layer)["weight"]
        weight = vars(plain)["weight"] = base._with(layer.weight)
        if owners[base.id] > 1 or uses[base.id] > places[base.id]:
            weight.id = ParamId()
        return plain

    warn_if_unused("merge_lora", keep="model = nn.")
    return no_grad()(map_modules)(model, merged)

"""Fitting a file's tensors to a module's slots, and the one report when they do not fit."""

from __future__ import annotations

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from burngen.core import surgery
from burngen.core.ids import ParamId
from burngen.core.tensors import matched
from burngen.core.tree import Globs, Leaf, globs_of, matches, select
from burngen.errors import ArgumentError, BurngenWarning, DTypeError, LoadingError
from burngen.record.arrays import NDArray, cast, kind_of
from burngen.record.faults import plain
from burngen.record.layouts import Layout, Stated
from burngen.record.outline import Slot, as_quantized
from burngen.record.stored import Scale, Stored
from burngen.saving import layout as layouts
from burngen.saving.layers import layers_of
from burngen.saving.layout import Spelling
from burngen.saving.renaming import renamer
from burngen.saving.renumbering import without_gaps
from burngen.saving.settings import differences
from burngen.tensor import Tensor, wrap
from burngen.tensor.dtypes import DType
from burngen.tensor.ops import settings

Values: TypeAlias = dict[str, tuple[ParamId | None, Tensor]]

_BLOCK_BYTES = 1 << 20
_TRANSPOSED = (
    "Some weights would fit transposed. Burn stores a Linear weight as [in, out] and PyTorch as "
    '[out, in]: pass layout="burn" or "pytorch", or {glob: layout} for a mixed file. Square '
    "weights need it too, although they fit either way."
)
_OTHER_SETTINGS = (
    "With other settings, the same weights compute something else. If you mean to change one, "
    'name its path in ignore=, as in ignore="*.stride".'
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of a load that say how strict it is and which names go where."""

    rename: Mapping[str, str] | None = None
    ignore: Globs = ()
    strict: bool = True
    only: Globs | None = None
    keep_dtype: bool = False


@dataclass(frozen=True, kw_only=True)
class Offer:
    """The tensors that a file or a dict has to give.

    Attributes:
        name: Names the source in the first line of a report.
        noun: Names it in the other lines.
        has_scalars: Whether the source's writers know rank 0.
        stated: What the source says, less what the caller overrules. `layout` replaces its `usual`.
        nesting: What to do if the tensors lie under the key `{}`, where `rename` is not the way.
        unknown: The names of a dict's arrays that may be in either layout.
        unknown_are: Names those in an error.
    """

    name: str
    noun: str = "the file"
    has_scalars: bool = True
    tensors: Mapping[str, Stored]
    layout: Layout = "burn"
    variants: Mapping[str, str] = field(default_factory=dict)
    stated: Stated = field(default_factory=Stated)
    nesting: str | None = None
    unknown: Collection[str] = ()
    unknown_are: str = "arrays that were assigned or merged into it"
    repair: str = (
        "Build the module as it was when saved; or map names with rename=, drop surplus with "
        "ignore=, load a part with only=, or pass strict=False."
    )


def chosen(slots: Mapping[str, Slot], only: Globs | None) -> Mapping[str, Slot]:
    """The slots that `only` matches. A glob that matches none is an error."""
    if only is None:
        return slots
    if not (globs := globs_of(only, "only")):
        raise ArgumentError("only is empty, which would leave nothing. Pass None for everything.")
    return {slot.path: slot for slot in select(list(slots.items()), globs, "only")}


def placed(tensor: Stored, like: Tensor) -> Tensor:
    """Read `tensor` in the dtype of `like`, and put it where `like` is."""
    if tensor.kind != kind_of(like.dtype):
        raise DTypeError(f"it holds {tensor.kind} values, not {like.dtype.name}")
    return _placed(*_read(tensor, like.dtype), like)


def _read(tensor: Stored, dtype: DType, transpose: bool = False) -> tuple[NDArray, Scale | None]:
    if (scale := tensor.scale) is None:
        return tensor.load(dtype, transpose=transpose), None
    return tensor.load(transpose=transpose), scale.transposed() if transpose else scale


def _placed(array: NDArray, scale: Scale | None, like: Tensor) -> Tensor:
    if scale is None:
        return matched(wrap(array), like, dtype=array.dtype)
    largest = (2 ** (scale.bits - 1) - 1) * np.float64(scale.factors.max(initial=0))
    with np.errstate(over="ignore"):
        if not np.isfinite(largest.astype(like.dtype)):
            raise DTypeError(f"the value {largest:.6g} does not fit {like.dtype.name}")
    return matched(as_quantized(array, scale, like.dtype), like)


@dataclass(slots=True)
class _Match:
    slot: Slot
    tensor: Stored
    option: Spelling

    def equals(self, array: NDArray, scale: Scale | None) -> bool:
        """Whether reading this would give the same. It holds only a few rows at a time."""
        tensor = self.tensor
        if self.option.transpose:
            array, scale = array.T, scale and scale.transposed()
        if tensor.scale != scale:
            return False
        if tensor.nbytes <= _BLOCK_BYTES:
            return tensor.load(array.dtype).tobytes() == array.tobytes()
        step = max(_BLOCK_BYTES * len(array) // tensor.nbytes, 1)
        blocks = ((at, min(at + step, len(array))) for at in range(0, len(array), step))
        return all(
            cast(tensor.fetch(start, stop), array.dtype).tobytes() == array[start:stop].tobytes()
            for start, stop in blocks
        )


class Fitting:
    """One attempt to fill `slots` from `offer`. Data is read only once names and shapes agree."""

    def __init__(
        self,
        module: object,
        slots: Mapping[str, Slot],
        variants: Mapping[str, str],
        offer: Offer,
        options: Options,
    ) -> None:
        self._module, self._variants = module, variants
        self._slots, self._offer, self._strict = slots, offer, options.strict
        self._keep_dtype = settings.flag("load_file", "keep_dtype", options.keep_dtype)
        self._loaded: dict[int, Tensor] = {}
        self._rename = renamer(options.rename)
        self._ignore = globs_of(options.ignore or (), "ignore")
        self._only = None if options.only is None else globs_of(options.only, "only")
        self._problems: list[str] = []
        self._hints: dict[str, None] = {}

        self._spelled = layouts.spellings(module, slots, offer.layout)
        self._origins, self._doubts = self._renumbered(self._renamed())
        if stated := set(offer.stated.burn_names):
            names = {new for new, name in self._origins.items() if name in stated}
            self._spelled = layouts.spellings(module, slots, offer.layout, names)
        self._groups = layouts.grouped(self._spelled)
        self._names: dict[str, str] = {}
        """The name that the source has for each path."""
        self._taken: set[str] = set()
        """The wanted paths among those, whether or not their tensors fit."""
        self._matches = self._match()
        differing = self._check_variants()
        if offer.stated.settings:
            self._check_settings(differing)

    def values(self) -> Values:
        """The id and tensor for each path that fits. Raises the report if the load is strict."""
        self._raise_if(self._strict)
        every = [match for _, found in self._matches for match in found]
        if self._offer.unknown and (square := self._square_and_unknown(every)):
            raise LoadingError(
                f"{self._offer.name} does not tell the layout of {self._offer.unknown_are}. "
                f"Square weights fit either way: {plain(', '.join(square))}. Pass "
                'layout="pytorch" if they are [out, in], layout="burn" if all weights are '
                "[in, out], or {glob: layout} for a mix."
            )
        if self._offer.stated.guessed and (square := self._hanging_on_a_guess(every)):
            raise LoadingError(
                f"{self._offer.name} does not say which layout it has, and no name or shape shows "
                f"it. Square weights fit either way: {plain(', '.join(square))}. Pass "
                'layout="pytorch" if they are [out, in], or layout="burn" if they are [in, out], '
                "to load_file or load_state_dict."
            )
        values: Values = {}
        for tie, found in self._matches:
            try:
                value = self._value(found)
            except DTypeError as error:
                self._problems.append(f"{found[0].slot.path}: {error}")
            else:
                self._loaded[id(tie[0].owner)] = value[1]
                for slot in tie:
                    values[slot.path] = value
        self._raise_if(self._strict)
        return values

    def as_loaded(self, leaf: Leaf) -> Any:
        """A copy of one of the module's leaves, with what `values` gave for it."""
        tensor = self._loaded.get(id(leaf))
        return surgery.copied(leaf) if tensor is None else surgery.with_value(leaf, tensor)

    def warn(self, stacklevel: int) -> None:
        """Give the report of a load that was not strict."""
        if self._problems:
            message = self._report("The rest was loaded, since strict=False.")
            warnings.warn(message, BurngenWarning, stacklevel=stacklevel + 1)

    def _report(self, last: str) -> str:
        title = f"{self._offer.name} does not fit {type(self._module).__name__}."
        return "\n".join(["\n  ".join([title, *self._problems]), *self._hints, last])

    def _raise_if(self, condition: bool, repair: str = "") -> None:
        if condition and self._problems:
            raise LoadingError(self._report(repair or self._offer.repair))

    def _ignored(self, *names: str) -> bool:
        return bool(self._ignore) and any(matches(name, self._ignore) for name in names)

    def _wanted(self, *names: str) -> bool:
        return self._only is None or any(matches(name, self._only) for name in names)

    def _renamed(self) -> dict[str, str]:
        """Each tensor's name in the file, by the name that it is loaded under."""
        origins = {self._rename(name): name for name in self._offer.tensors}
        if len(origins) == len(self._offer.tensors):
            return origins
        sources = defaultdict(list)
        for name in self._offer.tensors:
            sources[self._rename(name)].append(name)
        for new, names in sources.items():
            kept = [name for name in names if not self._ignored(name)] or names[:1]
            if len(kept) > 1:
                self._problems.append(f"{plain(new)}: renamed from {plain(' and '.join(kept))}")
            origins[new] = kept[0]
        self._raise_if(True, "Change rename= so that no two names collide, or ignore= one of them.")
        return origins

    def _renumbered(self, origins: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        if self._offer.layout == "burn" or origins.keys() == self._preferred():
            return origins, {}
        origins, doubts = without_gaps(origins, self._spelled, self._rename)
        # A list may match the module's only once its ignored members are out of the count.
        if ignored := {new: name for new, name in origins.items() if self._ignored(name, new)}:
            rest = {new: name for new, name in origins.items() if new not in ignored}
            origins, doubts = without_gaps(rest, self._spelled, self._rename)
        return ignored | origins, doubts

    def _preferred(self) -> set[str]:
        return {options[0].name for options in self._spelled.values()}

    def _match(self) -> list[tuple[list[Slot], list[_Match]]]:
        """Each tie (most are of one slot) with the tensors that the file has for it."""
        preferred = self._preferred()
        used: set[str] = set()
        ties: dict[int, list[tuple[Slot, Spelling | None]]] = defaultdict(list)
        for path, slot in self._slots.items():
            option: Spelling | None = (options := self._spelled[path])[0]
            if options[0].name not in self._origins:
                free = (o for o in options if o.name not in preferred)
                unused = (o for o in free if o.name not in used or o.part)
                option = next((o for o in unused if o.name in self._origins), None)
            ties[id(slot.owner)].append((slot, option))
            if option:
                used.add(option.name)
                self._names[path] = self._origins[option.name]

        wanted, result, missing = chosen(self._slots, self._only), [], []
        for tie in ties.values():
            if self._only and not any(slot.path in wanted for slot, _ in tie):
                continue
            offered = [(slot, option) for slot, option in tie if option]
            if len(offered) > 1:  # `ignore=` can drop some of a tie's paths, but not all.
                kept = [
                    x for x in offered if not self._ignored(x[1].name, self._origins[x[1].name])
                ]
                offered = kept or offered[:1]
            self._taken.update(slot.path for slot, _ in offered)
            found = [self._checked(slot, option) for slot, option in offered]
            if not found:
                path = tie[0][0].path
                missing.append(name := self._spelled[path][0].name)
                sought = "" if name == path else f", where it would be {name}"
                self._problems.append(f"{path}: missing from {self._offer.noun}{sought}")
            elif all(found):
                result.append(([slot for slot, _ in tie], [match for match in found if match]))
        surplus = self._surplus(used)
        self._problems += [f"{self._shown(new)}: unexpected, not in the module" for new in surplus]
        self._suggest(missing, surplus)
        return result

    def _surplus(self, used: set[str]) -> list[str]:
        """The unused names that matter. A glob may spell one as the file or the module would."""
        unused = [
            new
            for new, name in self._origins.items()
            if new not in used and not self._ignored(name, new)
            if name.rpartition(".")[2] != "num_batches_tracked"
        ]
        if not unused:
            return []
        finder = layouts.path_finder(self._module, self._variants, self._offer.layout)
        found = zip(unused, map(finder, unused), strict=True)
        return [
            new for new, paths in found if self._wanted(new, *paths) and not self._ignored(*paths)
        ]

    def _shown(self, new: str) -> str:
        name = self._origins[new]
        return plain(name) if name == new else f"{plain(new)} ({plain(name)} as stored)"

    def _checked(self, slot: Slot, option: Spelling) -> _Match | None:
        """The file's tensor for `slot`, unless its shape or its sort of dtype is wrong."""
        origin = self._origins[option.name]
        tensor, like = self._offer.tensors[origin], slot.tensor
        if origin in self._offer.unknown and option.transpose and option.parts == 1:
            is_burns = tensor.shape == like.shape != like.shape[::-1]
            option = replace(option, transpose=not is_burns)
        elif option.transpose and layouts.is_adapter_matrix(slot.path):
            stated = self._offer.stated
            option = replace(option, transpose=stated.turns_adapters or stated.usual != "pytorch")
        order = -1 if option.transpose else 1
        shapes = [expected := like.shape[::order]]
        if option.parts > 1:
            group = sorted(self._groups[option.name].items())
            shapes = [self._slots[path].tensor.shape[::order] for _, path in group]
            expected = (sum(sum(shape[:1]) for shape in shapes), *shapes[0][1:])
        stored_as = "" if origin == slot.path else f" (in {plain(origin)})"
        noun = self._offer.noun

        if tensor.problem:
            self._problems.append(f"{slot.path}: the tensor in {noun}{stored_as} {tensor.problem}")
            return None
        if doubt := self._doubts.get(option.name):
            self._problems.append(f"{slot.path}: {doubt}, so {plain(origin)} may be another layer")
            return None
        if (tensor.shape, expected) == ((1,), ()) and not self._offer.has_scalars:
            # Burn has no rank 0, so a scalar of an exported model comes back with one axis.
            one = tensor
            tensor = replace(one, shape=(), fetch=lambda start, stop: one.read().reshape(()))
        if tensor.shape != expected or len(shapes) != option.parts:
            laid = "" if expected == like.shape else f", which this layout stores as {expected}"
            self._problems.append(
                f"{slot.path}: the module has shape {like.shape}{laid}, "
                f"{noun} has {tensor.shape}{stored_as}"
            )
            if len(expected) == 2 and tensor.shape == expected[::-1]:
                self._hints[_TRANSPOSED] = None
            return None
        if tensor.kind != kind_of(like.dtype):
            self._problems.append(
                f"{slot.path}: the module has dtype {like.dtype.name}, {noun} has "
                f"{'quantized floats' if tensor.scale else tensor.dtype.name}{stored_as}"
            )
            return None
        if option.parts > 1:
            start = sum(shape[0] for shape in shapes[: option.part])
            ids = dict(enumerate(self._offer.stated.part_ids.get(origin, ())))
            rows = tensor.rows(start, start + shapes[option.part][0])
            tensor = replace(rows, id=ids.get(option.part))
        return _Match(slot, tensor, option)

    def _square_and_unknown(self, every: list[_Match]) -> list[str]:
        return [
            match.slot.path
            for match in every
            if self._origins[match.option.name] in self._offer.unknown
            if match.option.transpose and match.option.parts == 1 and match.tensor.size > 1
            if match.tensor.shape == match.tensor.shape[::-1]
        ]

    def _hanging_on_a_guess(self, every: list[_Match]) -> list[str]:
        """The weights that the other layout would transpose, unless a tensor rules that one out."""
        torch = self._spelled
        if is_burn := self._offer.layout == "burn":
            torch = layouts.spellings(self._module, self._slots, "pytorch")
        square = []
        for match in every:
            slot, name, shape = match.slot, match.option.name, match.tensor.shape
            # Of Burn's names, its adapter for PyTorch changes only those of the norms.
            is_norms = name.endswith("gamma") and not torch[slot.path][0].name.endswith("gamma")
            if is_norms if is_burn else name not in (slot.path, slot.burn_name):
                return []
            if torch[slot.path][0].transpose and shape != shape[::-1]:
                return []
            if torch[slot.path][0].transpose and match.tensor.size > 1:
                square.append(slot.path)
        return square

    def _check_variants(self) -> set[str]:
        """Report each enum that has another variant, and give their paths."""
        expected, differing = self._variants, set()
        for path, variant in self._offer.variants.items():
            new = self._rename(f"{path}.{variant}").rpartition(".")[0]
            differs = variant[:1].isupper() and expected.get(new, variant) != variant
            if differs and self._wanted(new) and not self._ignored(path, new):
                differing.add(new)
                self._problems.append(
                    f"{new}: the module uses {expected[new]}, the file {plain(variant)}"
                )
        return differing

    def _check_settings(self, reported: set[str]) -> None:
        stated, origins = self._offer.stated.settings, self._origins
        # Once a list is renumbered, a position no longer tells which layer of the source it was.
        shifted = any(new != self._rename(name) for new, name in origins.items())
        by_place = {self._rename(name): values for name, values in stated.items()}
        if shifted:
            by_place = {k: x for k, x in by_place.items() if not re.search(r"(^|\.)\d+\.", k)}
        by_path = {path: stated[name] for path, name in self._names.items() if name in stated}
        layers, runs = layers_of(self._module, self._slots, self._taken, self._only)
        for path, own, other in differences(layers, runs, by_path, by_place):
            # With a dot before it, a setting of the root matches "*.stride" too.
            if path not in reported and not self._ignored(path, f".{path}"):
                reported.add(path)
                both = f"the module has {own}, {self._offer.noun} has {other}"
                self._problems.append(f"{path or 'the root'}: {both}")
                self._hints[_OTHER_SETTINGS] = None

    def _suggest(self, missing: list[str], surplus: list[str]) -> None:
        if any(".lora_A." in name or ".lora_embedding_A" in name for name in surplus):
            self._hints["These are PEFT's adapters: pass their folder to nn.load_lora."] = None
        if not missing:
            return
        prefixes = Counter(n.removesuffix(missing[0]) for n in surplus if n.endswith(missing[0]))
        for prefix in list(prefixes)[:8]:
            if prefix.endswith(".") and all(prefix + name in self._origins for name in missing):
                key, how = plain(prefix[:-1]), f"pass rename={{r'^{plain(re.escape(prefix))}': ''}}"
                how = self._offer.nesting.format(key) if self._offer.nesting else how
                self._hints[f"All that is missing lies under '{key}': {how}."] = None
                return
        torch_named = {name.removesuffix("gamma") + "weight" for name in missing}
        if torch_named.intersection(surplus):
            self._hints['The names look like PyTorch\'s: pass layout="pytorch".'] = None

    def _value(self, found: list[_Match]) -> tuple[ParamId | None, Tensor]:
        first, *others = found
        dtype = first.slot.tensor.dtype
        if self._keep_dtype and kind_of(first.tensor.dtype) == "float":
            dtype = first.tensor.dtype
        array, scale = _read(first.tensor, dtype, first.option.transpose)
        for other in others:
            if not other.equals(array, scale):
                self._problems.append(
                    f"{other.slot.path}: tied to {first.slot.path} in the module, but their "
                    f"values in {self._offer.noun} differ"
                )
                self._raise_if(True, "Untie them, or name the one to drop in ignore=.")
        ids = [match.tensor.id for match in found if match.tensor.id is not None]
        return ParamId(ids[0]) if ids else None, _placed(array, scale, first.slot.tensor)

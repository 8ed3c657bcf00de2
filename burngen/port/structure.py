"""The live module as classes: their fields and settings, and where each tensor goes."""

from __future__ import annotations

import builtins
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from burngen import containers
from burngen.port import layers
from burngen.port.names import RESERVED, field_name
from burngen.port.units import DICTS, LISTS, class_of, gets_class, is_chain, is_numbered
from burngen.port.values import Untranslatable, is_data, is_live, plain_data
from burngen.scaffold import expressions
from burngen.scaffold.classes import Class
from burngen.scaffold.expressions import DICT, LIST, Argument, InitCall, Variable, quoted, union
from burngen.scaffold.parts import Block, Numbered
from burngen.scaffold.renames import Keys, unused

_SCRATCH = "<scratch>"
_INTERNAL = vars(torch.nn.Module()).keys()


class Structure:
    """A model's parts, as the port has them.

    Attributes:
        read: The attributes that are fields if they hold a tensor or a module, registered or not.
        places: Each module, container and tensor by path, with the code that reaches it.
        instances: The modules of each class.
    """

    def __init__(self, model: Any, read: Collection[tuple[type, str]]) -> None:
        self.model, self.read = model, read
        self.places: dict[Keys, tuple[Any, str]] = {}
        self._firsts: dict[int, Keys] = {}
        self._walk(model, (), "self")
        self.instances: dict[Any, list[Any]] = defaultdict(list)
        self.names: dict[Any, str] = {}
        for path in self._firsts.values():
            if gets_class(module := self.places[path][0]):
                self.instances[key := class_of(module)].append(module)
                self.names[key] = self.names.get(key) or self._class_name(module, path)
        self._settings: dict[Any, dict[Keys, str]] = defaultdict(dict)

    def members(self, value: Any) -> dict[str, Any]:
        """What a module or a container holds, by the port's names for it."""
        if not isinstance(value, torch.nn.Module):
            return {str(key): item for key, item in containers.entries(value) or ()}
        if type(value) in LISTS + DICTS:
            return self.members(_plain(value))
        if layers.twin(value):
            return {}
        if is_chain(value):
            return {"layers": list(value)}
        loose = {key: item for key, item in vars(value).items() if (type(value), key) in self.read}
        found = value._parameters | value._buffers | value._modules
        if is_numbered(value) or isinstance(value, DICTS):
            found = value._parameters | value._buffers | {"layers": _plain(value)}
        found |= {key: item for key, item in loose.items() if key not in _INTERNAL and _holds(item)}
        found.pop("num_batches_tracked", None)
        return {field_name(key): item for key, item in found.items() if item is not None}

    def tensors(self) -> dict[str, torch.Tensor]:
        """Each tensor under the name that loads it in PyTorch's layout."""
        found = {}
        for path, (value, _) in self.places.items():
            if isinstance(value, torch.Tensor):
                found[".".join(path)] = value
            elif layers.twin(value):
                for name, tensor in value.state_dict(keep_vars=True).items():
                    found[".".join([*path, name])] = tensor
        return {name: x for name, x in found.items() if not name.endswith("num_batches_tracked")}

    def setting(self, key: Any, chain: Keys) -> str:
        """The field for a setting, which may lie in a config or a built-in layer."""
        own = self._settings[key]
        if chain not in own:
            modules = self.instances[key]
            taken = {*own.values(), *(name for one in modules for name in self.members(one))}
            taken |= {field_name(name) for name in dir(modules[0]) if (name,) != chain}
            plain, full = field_name(chain[-1].lstrip("_")), field_name("_".join(chain))
            holder = reached(modules[0], chain[:1])
            in_config = chain[1:] and not isinstance(holder, torch.nn.Module)
            own[chain] = plain if in_config and plain not in taken else unused(full, taken)
        return own[chain]

    def scratch(self, key: Any, name: str) -> tuple[Any, Keys]:
        """A field that starts as None, and that calls assign."""
        self._settings[key][_SCRATCH, name] = field_name(name)
        return key, (_SCRATCH, name)

    def type_name(self, value: Any) -> str:
        """The annotation for a module, a tensor or a container of them."""
        if isinstance(value, torch.Tensor):
            return "Param" if isinstance(value, torch.nn.Parameter) else "Tensor"
        if gets_class(value):
            return self.names.get(class_of(value), "Any")
        if is_chain(value):
            return "nn.Sequential"
        if twin := layers.twin(value):
            return twin.callee
        if not isinstance(value, (list, tuple, dict, *LISTS, *DICTS)):
            return "None" if value is None else "Any"
        inside = self._either(list(self.members(value).values())) or "bg.Module"
        return f"dict[str, {inside}]" if isinstance(value, (dict, *DICTS)) else f"list[{inside}]"

    def _either(self, values: list[Any]) -> str:
        """The union of their types, in which all lists are one."""
        lists = [one for one in values if isinstance(one, (list, tuple)) or type(one) in LISTS]
        others = [one for one in values if not any(one is each for each in lists)]
        joined = [[item for one in lists for item in one]] if lists else []
        return union(map(self.type_name, joined + others))

    def classes(
        self, used: Collection[tuple[Any, Keys]], spell: Callable[[Any], str]
    ) -> list[Class]:
        """Each class after those that it uses. `used` has the settings that the code reads."""
        found: dict[Any, Class] = {}
        blocks: dict[int, Block] = {}

        def part(value: Any, name: str = "") -> Any:
            if isinstance(value, torch.Tensor):
                return _zeros(value, name)
            if gets_class(value):
                return blocks.get(id(value)) or block(value)
            if is_chain(value):
                return InitCall("nn.Sequential", (Argument("layers", sequence(value)),))
            if twin := layers.twin(value):
                return twin
            if isinstance(value, (dict, *DICTS)):
                items = self.members(value).items()
                return InitCall(DICT, tuple(Argument(key, part(item)) for key, item in items))
            return None if value is None else sequence(value)

        def sequence(value: Any) -> Any:
            items: list[Any] = [part(item) or Variable("None") for item in value]
            return Numbered(items, False) if items else InitCall(LIST)

        def block(module: Any) -> Block:
            fields = {name: part(value, name) for name, value in self.members(module).items()}
            cls = found.setdefault(key := class_of(module), Class(name=self.names[key]))
            for chain, name in self._settings[key].items():
                if (key, chain) in used:
                    value = reached(module, chain)
                    fields[name] = plain_data(value) if is_data(value) else Variable(spell(value))
            cls.blocks.append(blocks.setdefault(id(module), Block((), fields)))
            return cls.blocks[-1]

        block(self.model)
        found[class_of(self.model)] = found.pop(class_of(self.model))  # The root comes last.
        for key, cls in found.items():
            cls.fields = self._annotations(key, used)
        return list(found.values())

    def ties(self) -> Iterator[str]:
        """The assignments that put one parameter or module in several places."""
        firsts: dict[int, str] = {}
        for path, (value, code) in self.places.items():
            if any(self._is_again(path[:end]) for end in range(1, len(path))):
                continue
            owned = {code: value} if _has_state(value) else {}
            if not self._is_again(path) and (twin := layers.twin(value)):
                for name, tensor in value._parameters.items():
                    if tensor is not None and (inside := layers.tensor_path(twin, name)):
                        owned[f"{code}.{inside}"] = tensor
            for place, one in owned.items():
                if firsts.setdefault(id(one), place) != place:
                    yield f"{place.removesuffix('.T')} = {firsts[id(one)].removesuffix('.T')}"

    def _walk(self, value: Any, path: Keys, code: str) -> None:
        self.places[path] = value, code
        if isinstance(value, torch.nn.Module | torch.Tensor):
            first = self._firsts.setdefault(id(value), path)
            if first != path and path[: len(first)] == first:
                raise Untranslatable(f"{'.'.join(path)} holds a module that it is a part of")
        for key, item in self.members(value).items():
            step = f"[{quoted(key)}]" if isinstance(value, (dict, *DICTS)) else f"[{key}]"
            has_fields = gets_class(value) or is_chain(value)
            self._walk(item, (*path, key), code + (f".{key}" if has_fields else step))

    def _is_again(self, path: Keys) -> bool:
        return self._firsts.get(id(self.places[path][0]), path) != path

    def _class_name(self, module: Any, path: Keys) -> str:
        name = type(module).__name__
        if type(module) is torch.nn.Sequential:
            role = next((key for key in reversed(path) if not key.isdigit()), "model")
            name = "".join(word.capitalize() for word in re.findall(r"[^\W_]+", role))
        name = name if name.isidentifier() else "Block"
        return unused(name, {*RESERVED, *vars(builtins), *self.names.values()}, "")

    def _annotations(self, key: Any, used: Collection[tuple[Any, Keys]]) -> dict[str, Any]:
        modules, held = self.instances[key], defaultdict(list)
        for module in modules:
            for name, value in self.members(module).items():
                held[name].append(value)
        found = {name: self._either(values) for name, values in held.items()}
        for chain, name in self._settings[key].items():
            if (key, chain) in used:
                kinds = (_setting_type(reached(module, chain)) for module in modules)
                found[name] = "Any" if _SCRATCH in chain else union(kinds)
        return found


def reached(module: Any, chain: Keys) -> Any:
    """A setting, which is None in a module that lacks it."""
    for name in chain:
        module = getattr(module, name, None)
    return module


def dtype_of(tensor: torch.Tensor) -> str:
    """The port's: float32 for any float, and int32 for integers that fit it, as JAX needs."""
    if tensor.is_floating_point():
        return "float32"
    fits = tensor.dtype == torch.int64 and bool((tensor.to_dense().abs() < 2**31).all())
    return "int32" if fits else str(tensor.dtype).removeprefix("torch.")


def _zeros(tensor: torch.Tensor, name: str) -> InitCall:
    dtype = None if dtype_of(tensor) == "float32" else dtype_of(tensor)
    shape = Argument(f"{name}_shape".lstrip("_"), tuple(tensor.shape))
    arguments = shape, Argument("dtype", dtype, default=None)
    zeros = InitCall("Tensor.zeros", arguments)
    is_param = isinstance(tensor, torch.nn.Parameter)
    return InitCall("Param", (Argument("value", zeros),)) if is_param else zeros


def _plain(container: Any) -> Any:
    return dict(container.items()) if isinstance(container, DICTS) else list(container)


def _holds(value: Any) -> bool:
    kinds = torch.nn.Module | torch.Tensor | None
    return is_live(value) and all(isinstance(leaf, kinds) for leaf in containers.leaves(value))


def _has_state(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        return any(True for _ in (*value.parameters(), *value.buffers()))
    return isinstance(value, torch.nn.Parameter)


def _setting_type(value: Any) -> str:
    if is_data(value):
        return expressions.literal_type(plain_data(value))
    return "Callable[..., Any]" if callable(value) else "Any"

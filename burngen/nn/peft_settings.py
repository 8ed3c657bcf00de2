"""The names in PEFT's folder, and its settings, which know layers by their names in PyTorch."""

import json
import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

from burngen.configs.fields import reported
from burngen.configs.forms import Misfit, gathered
from burngen.derive.config_types import FormReader
from burngen.derive.hints import Namespace
from burngen.errors import ArgumentError, LoadingError, RecorderError
from burngen.record.faults import plain
from burngen.record.opening import read_json

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."
# What follows a layer's name for the matrices `a` and `b`, which are both transposed.
LINEAR = ("lora_A.weight", "lora_B.weight")
EMBEDDING = ("lora_embedding_A", "lora_embedding_B")
NUMBER = re.compile(r"(?<![^.])\d+(?=\.)")
"""A position in a list, within a name or a path."""

# These describe the adapter, or act only while it is first made or trained. Any other setting that
# is switched on is refused, so one that a later PEFT adds cannot pass unnoticed.
_HARMLESS = """
    auto_mapping base_model_name_or_path inference_mode peft_version revision runtime_config
    task_type layers_pattern lora_dropout bias megatron_core qalora_group_size astra_config
    corda_config eva_config loftq_config lora_ga_config
"""
# The others, such as PiSSA, also change the base weights whenever PEFT loads the adapter.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class AdapterSettings:
    """The settings that a load depends on, with PEFT's defaults. A `@config` would need Jinja."""

    peft_type: str = "LORA"
    r: int = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, float] | None = None
    init_lora_weights: bool | str = True
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    modules_to_save: list[str] | None = None
    ensure_weight_tying: bool = False
    fan_in_fan_out: bool = False

    def plan(self, name: str) -> tuple[int, float]:
        """The rank and the scale of a layer's adapter."""
        rank = _by_pattern(self.rank_pattern, name, self.r)
        alpha = _by_pattern(self.alpha_pattern, name, self.lora_alpha)
        return rank, alpha / (math.sqrt(rank) if self.use_rslora else rank)

    def is_in_every_block(self, name: str) -> bool:
        """Whether the layers that differ from this one only in their numbers have adapters too."""
        if self.exclude_modules or self.layers_to_transform not in (None, []):
            return False
        others = {NUMBER.sub(str(number), name) for number in (*range(11), 99)}
        return len(others) > 1 and all(map(self._is_targeted, others))

    def _is_targeted(self, name: str) -> bool:
        if isinstance(targets := self.target_modules, str):
            return re.fullmatch(targets, name) is not None
        return f".{name}".endswith(tuple(f".{target}" for target in targets or ()))

    def is_copied(self, name: str) -> bool:
        """Whether a tensor belongs to one of the layers that PEFT copies and trains whole."""
        return any(f".{layer}." in f".{name}" for layer in self.modules_to_save or ())


def _by_pattern(patterns: Mapping[str, Any] | None, name: str, default: Any) -> Any:
    return next((x for key, x in (patterns or {}).items() if _suffix(key).match(name)), default)


def _suffix(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(.*\.)?({pattern})$")


def folder_path(place: str, folder: object) -> Path:
    """`folder`, once it is known to be a path. A leading `~` is the home folder."""
    name = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
    if not isinstance(name, str) or not name or "\0" in name:
        raise ArgumentError(f"{place}: expected the path of a folder, got {plain(repr(folder))}.")
    return Path(os.path.expanduser(name))


def read(path: Path) -> AdapterSettings:
    """The settings in a file, unless they describe an adapter that burngen would get wrong."""
    source = plain(path, 1000)
    if not path.is_file():
        raise RecorderError(
            f"cannot read {source}: there is no such file. Pass the folder that nn.save_lora or "
            "PEFT's save_pretrained wrote."
        )
    if (data := read_json(path, source)) is None:
        raise RecorderError(
            f"cannot read {source}: it is no JSON object. Copy or download it again."
        )
    found = _typed(data, source)
    known = {*vars(found), *_HARMLESS.split()}
    lacking = [key for key, value in data.items() if value and key not in known]
    if found.init_lora_weights not in _PLAIN_STARTS:
        lacking.append("init_lora_weights")
    if found.peft_type != "LORA":
        lacking = ["peft_type"]
    if lacking:
        listed = ", ".join(f"{plain(key)}={plain(data[key], 60)}" for key in lacking[:20])
        raise LoadingError(
            f"{source} sets {listed}, and burngen has only plain LoRA. Merge the adapter with "
            "PEFT's merge_and_unload(), save that model, and load it with load_file. If a key "
            "changes nothing that the adapter computes, delete it."
        )
    ranks, alphas = found.rank_pattern or {}, found.alpha_pattern or {}
    if min([found.r, *ranks.values()]) < 1:
        raise LoadingError(f"{source} has a rank below 1, in r or rank_pattern.")
    if not all(map(math.isfinite, [found.lora_alpha, *alphas.values()])):
        raise LoadingError(f"{source} has an alpha that is no finite number.")
    targets = [found.target_modules] if isinstance(found.target_modules, str) else []
    for pattern in (*ranks, *alphas, *targets):
        try:
            (re.compile if pattern in targets else _suffix)(pattern)
        except re.error as error:
            raise LoadingError(
                f"{source} has the pattern {plain(pattern)}, which is no regular expression: "
                f"{error.msg}."
            ) from None
    return found


def _typed(data: Mapping[str, Any], source: str) -> AdapterSettings:
    hints = AdapterSettings.__annotations__
    form = FormReader(source, Namespace(AdapterSettings, hints, None)).read
    keys = [key for key in hints if key in data]
    try:
        values = gathered((key, partial(form(hints[key]).load, data[key], True)) for key in keys)
    except Misfit as error:
        raise reported(error, source, AdapterSettings) from None
    return AdapterSettings(**dict(zip(keys, values, strict=True)))


def text(plans: Mapping[str, tuple[int, float]], every: Collection[str], **others: Any) -> bytes:
    """The file for adapters with these ranks and scales. `every` names the model's tensors."""
    ranks = {name: rank for name, (rank, _) in plans.items()}
    alphas = {name: _number(rank * scale) for name, (rank, scale) in plans.items()}
    rank, alpha = mode(ranks.values()), mode(alphas.values())
    # PEFT takes the names in a list for endings, and a single string for a whole expression.
    names = "\n".join(every)
    is_plain = not any(f".{name}." in names for name in plans)
    data = {
        "peft_type": "LORA",
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": [*plans] if is_plain else "|".join(map(re.escape, plans)),
        "rank_pattern": {f"^{re.escape(name)}": x for name, x in ranks.items() if x != rank},
        "alpha_pattern": {f"^{re.escape(name)}": x for name, x in alphas.items() if x != alpha},
        **others,
    }
    return json.dumps(data, indent=2).encode() + b"\n"


def _number(alpha: float) -> float:
    """`alpha` without the rounding of its way through the scale."""
    return round(alpha) if math.isclose(alpha, round(alpha), rel_tol=1e-14) else alpha

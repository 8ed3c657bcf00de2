"""`to_burn`: write a crate, and put it in place."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burngen.core import tree
from burngen.core.schema import is_module
from burngen.errors import ArgumentError
from burngen.export.output import Manifest, check_free, staging, write_manifest

if TYPE_CHECKING:
    from burngen.base import Module
    from burngen.export.burn.parts import Part
    from burngen.export.dynamic import Dynamic

_WEIGHTS = "model.bpk"


def to_burn(
    model: Module,
    path: str | os.PathLike[str],
    inputs: Any = None,
    *,
    dynamic: Dynamic | None = None,
    method: str | Sequence[str] = "forward",
    config: object = None,
) -> Path:
    """Write a Rust crate for Burn 0.22 that computes what `model.valid()` does. Return its path.

    Each class becomes a struct with `new` and `forward`, the weights go into `model.bpk`, and
    `cargo test` compares the crate with Python. Writing it needs no Rust.

    - The test allows 0.1% of an output's largest magnitude in float32, and 2% in float16.
    - The export tries other values of your fields. A numeric field is `pub` if five others give the
      same Rust, and your code compares it only in asserts. Up to four flags and optional children
      of a class are tried in every combination, and a list with one member fewer. `math.sqrt` is
      followed only for an integer.
    - What passes through `math.log`, NumPy and the like is a literal, or a private field. A method
      that was seen with only some combinations of its optional arguments is private, or asserts
      them.
    - In a list, `Identity` stands for a function, a tie or a None. A tuple of over ten is a struct.
    - A config has no Rust form if a field is a Rust keyword, or if it has its own `to_dict`.
    - A subclassed, tied or partly frozen layer cannot be Burn's own. Such a `BatchNorm` stays in
      inference. Such a recurrent layer is refused, as is one that is the root, has an adapter or is
      given another dtype. So is a tensor that leaves a method other than as its result.

    Args:
        path: The folder, which names the crate. An earlier export's files are replaced, unless
            they were changed since. Other files stay.
        inputs: Example tensors by the names of the method's parameters, or one for the first.
            An `nn.AttentionCache` and a number stay parameters. Any other value, such as
            `causal=True`, is a setting that the export keeps. Left out, the structs have `new`
            and the weights, but no `forward`.
        dynamic: The axes whose size may vary, as `{"tokens": {0: "batch", 1: "length"}}`. Axes
            with one label have one size. Left out, axis 0 of every input is the `"batch"`.
        method: The method to export, or several. Each takes those `inputs` that it names.
        config: The `@config` that built the model, if the model does not hold it. It becomes a
            struct with `init`, and goes into `model.bpk`. To learn what each field does, the
            export builds models from changed copies, by `config.init()` or the model's class.

    Raises:
        ExportError: The crate would not compute what Python does. Nothing was written.
    """
    from burngen.configs.files import config_notes
    from burngen.export.burn.crate import crate
    from burngen.export.burn.request import Request

    if not is_module(model):
        raise ArgumentError(f"Expected a module to export, got {type(model).__name__}.")
    if inputs is None and (dynamic is not None or method != "forward"):
        raise ArgumentError("to_burn: `dynamic` and `method` need example inputs. Pass `inputs`.")
    config_notes(config)  # It refuses what is no config.
    folder = Path(path).expanduser()
    is_ours = Manifest(folder).lists
    for name in ("Cargo.toml", "src/lib.rs"):
        check_free(folder / name, is_ours)
    request = None if inputs is None else Request(inputs, dynamic, method)
    made = crate(model, folder.resolve().name, request, config)
    earlier = [*folder.glob("src/constant_*.bin"), *folder.glob("tests/samples/*/*.bin")]
    with staging(folder, is_ours, earlier) as staged:
        for name, content in made.files.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_bytes(content)
        _write_weights(staged / _WEIGHTS, made.weights, config_notes(made.config))
        write_manifest(staged, sorted([*made.files, _WEIGHTS]))
    return folder


def _write_weights(file: Path, weights: Mapping[str, Part], notes: Mapping[str, str]) -> None:
    from burngen.record.choices import Choices
    from burngen.record.formats import BURNPACK
    from burngen.record.stored import Stored
    from burngen.record.writing import save

    stored, ids = {}, set()
    for name, part in weights.items():
        tensor, id = tree.tensor_of(part.value), getattr(part.value, "id", None)
        shape = tensor.shape or (1,)
        fetch = functools.partial(lambda x, shape: x.numpy().reshape(shape), tensor, shape)
        # A clone has its original's id, and Burn's optimizers would take the two for one.
        stored[name] = Stored.deferred(shape, tensor.dtype, fetch, None if id in ids else id)
        ids.add(id)
    save(file, Choices(BURNPACK), stored, notes, by_name=True)

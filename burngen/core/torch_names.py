"""How a layer tells PyTorch's names and layout for its tensors."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, init=False)
class TorchName:
    """One rule in the list that a layer's `__pytorch__` method returns.

    PyTorch's tensor `name` is the tensors at `paths`, each transposed if asked, concatenated
    along the first axis. If the only path is a sub-module or a container, the rule renames that
    prefix (`""` drops it) and the sub-module's own rules apply below it. Names and paths are
    relative to the layer, and whatever no rule covers keeps its name.

    A `refusal` says why PyTorch would misread these tensors, and names the repair. Saving them in
    any layout but Burn's then raises, while loading still follows the rule.
    """

    name: str
    paths: tuple[str, ...]
    transpose: bool
    refusal: str = ""

    def __init__(self, name: str, *paths: str, transpose: bool = False, refusal: str = "") -> None:
        vars(self).update(name=name, paths=paths, transpose=transpose, refusal=refusal)

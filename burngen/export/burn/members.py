"""The private fields that methods need: constants, and numbers that differ between modules.

`new` makes them, so one method serves every module of its class.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from burngen.export.burn import names
from burngen.export.burn.parts import Part, Struct, dtype_name, is_default, tensor_type
from burngen.export.burn.syntax import DEVICE, SELF, Expr, atom, call, items, string
from burngen.export.graph import CodePlace, Constant
from burngen.tensor.dtypes import is_float

_LONGEST_LITERAL = 16  # A constant with more elements goes into a file.


class Members:
    def __init__(self, lifted: Collection[object]) -> None:
        """The numbers at the sites in `lifted` become fields."""
        self.values: dict[Struct, dict[str, dict[Part, Expr]]] = defaultdict(dict)
        self.files: list[bytes] = []
        """The contents of the constants that are too long to write out."""
        self._lifted = lifted
        self._sites: dict[object, dict[str, set[Expr]]] = defaultdict(lambda: defaultdict(set))
        self._names: dict[tuple[Struct, object], str] = {}

    def field(self, owner: Part, hint: str, value: Expr, site: object = None) -> Expr:
        """The field of `owner` that holds `value`."""
        struct, fields = owner.struct, self.values[owner.struct]
        for attempt in itertools.count():
            key = struct, (site or hint, value.type, attempt)
            if key not in self._names:
                taken = {*struct.fields, *fields, *names.DERIVED}
                self._names[key] = names.unused(names.snake(hint), taken)
            if fields.setdefault(name := self._names[key], {}).setdefault(owner, value) == value:
                break
        return SELF.dot(name).typed(value.type, name)

    def number(self, owner: Part, places: Sequence[CodePlace], which: Any, written: Expr) -> Expr:
        """The literal `written`, or a field for it. `which` tells those of one line apart."""
        lines = tuple((place.code, place.offset) for place in places)
        site = owner.struct.name, lines, which
        if not places:
            return written
        self._sites[site][owner.path].add(written)
        if site not in self._lifted:
            return written
        return self.field(owner, "factor" if written.type == "f64" else "size", written, site)

    def varying(self) -> set[object]:
        """The sites whose number is the same for each module, but not for all."""
        return {
            site
            for site, numbers in self._sites.items()
            if all(len(some) == 1 for some in numbers.values())
            and len(set.union(*numbers.values())) > 1
        }

    def constant(self, owner: Part, value: Constant) -> Expr:
        made = self._made(np.atleast_1d(value.data)).typed(tensor_type(value.dtype, value.ndim))
        return self.field(owner, next(iter(value.names), "constant"), made).typed("")

    def _made(self, data: np.ndarray) -> Expr:
        if data.size <= _LONGEST_LITERAL and data.ndim <= 4 and is_default(data.dtype):
            # NumPy prints a float32 with the fewest digits that give it back.
            numbers = data.astype(str).astype(float) if is_float(data.dtype) else data
            return call("Tensor::from_data", numbers.tolist(), DEVICE)
        stored = data.astype(np.uint8) if data.dtype.kind == "b" else data
        if (content := stored.tobytes()) not in self.files:
            self.files.append(content)
        name = string(f"constant_{self.files.index(content)}.bin")
        dtype = atom(f"burn::tensor::DType::{dtype_name(stored.dtype)}")
        if data.dtype == np.float32:
            return call("constant", call("include_bytes!", name), list(data.shape), DEVICE)
        raw = call("include_bytes!", name).method("to_vec")
        read = call("TensorData::from_bytes_vec", raw, list(data.shape), dtype)
        if stored is not data:
            return call(f"Tensor::<{data.ndim}, Int>::from_data", read, DEVICE).method("bool")
        options = DEVICE if is_default(data.dtype) else items("(", [DEVICE, dtype])
        return call("Tensor::from_data", read, options)

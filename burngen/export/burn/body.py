"""What the rules of operations write into: a method's scope, with its sizes and numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from burngen.backend.sizes import Dim, Size
from burngen.export.burn.numbers import Numbers
from burngen.export.burn.parts import Part
from burngen.export.burn.scope import Scope, ranked, type_of
from burngen.export.burn.syntax import SELF, Expr, literal, prefix
from burngen.export.graph import Value
from burngen.tensor.dtypes import DType, is_float


class Body(Scope):
    @functools.cached_property
    def numbers(self) -> Numbers:
        return Numbers(self)

    def number(self, value: Any, dtype: DType) -> Expr:
        """A Python number or a size, as the operand of a tensor of `dtype`."""
        if dtype.kind == "b":
            is_true = isinstance(value, Size) and self.numbers.comparison(value, "!=", 0)
            return is_true or literal(bool(value))
        if is_float(dtype):
            return self.numbers.typed(value, "f64")
        return self.numbers.typed(int(value) if isinstance(value, float) else value, "i64")

    def size(self, size: Dim) -> Expr:
        return self.numbers.size(size)

    def shape(self, sizes: Sequence[Dim]) -> Expr:
        return literal([self.size(size) for size in sizes] or [1])

    def supply(self, extra: Value | Part | Size | None) -> Expr:
        """The argument for an extra of a method that this one calls."""
        if isinstance(extra, Part):
            place = self.part(extra)
            is_borrowed = place.kind in ("var", "unwrap") or place == SELF
            lent = place if is_borrowed else prefix("&", place)
            return self._shared(lent, f"&{extra.type}", extra.name)
        if isinstance(extra, Value):
            tensor = self.tensor(extra)
            return self._shared(tensor, type_of(extra), tensor.hint)
        return self.device() if extra is None else self.size(extra)

    def _shared(self, expr: Expr, type: str, hint: str) -> Expr:
        """What a list's item holds gets a variable at the top, for a loop to pass to all."""
        if not any(part.kind == "index" for part in expr.walk()):
            return expr
        return self.once(expr, type, hint)

    def lookup(self, indices: Value, result: Value, embed: Callable[[Expr], Expr]) -> Expr:
        """An embedding of indices of any rank, by `embed`, which takes rank 2."""
        if indices.ndim > 2:
            rows = embed(ranked(self.tensor(indices), "flatten", 2, 0, indices.ndim - 2))
            return rows.method("reshape", self.shape(result.written or result.shape))
        rows = embed(self.aligned(indices, 2)).typed("Tensor<3>")
        if indices.ndim == 0:
            return rows.method("reshape", [-1])
        return rows if indices.ndim == 2 else ranked(rows, "squeeze_dim", 2, 0)

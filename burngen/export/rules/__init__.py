"""The rules that bring every operation down to the core. Importing this registers them."""

from burngen.export.rules import elementwise, indexing, layers, limits, reductions, shapes, special

__all__ = ["elementwise", "indexing", "layers", "limits", "reductions", "shapes", "special"]

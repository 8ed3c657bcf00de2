"""The generator: two readers, one schema, the templates, and two writers."""

from burngen.derive.decorator import module, source

__all__ = ["module", "source"]

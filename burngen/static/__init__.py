"""What `show`, `gen` and `check` do: reading source files, without running any of their code."""

from burngen.static.copies import generate_source

__all__ = ["generate_source"]

"""The generator's static half, which reads source files and runs none of their code."""

from burngen.derive.static.copies import generate_source

__all__ = ["generate_source"]

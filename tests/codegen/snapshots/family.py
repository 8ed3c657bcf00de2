"""Inheritance, a method of the user's, long names, and classes with next to nothing in them."""

from __future__ import annotations

import burngen as bg


@bg.module
class Empty(bg.Module):
    """No fields."""


@bg.module
class Settings(bg.Module):
    rate: float = 0.5


@bg.module
class Encoder(bg.Module):
    layers: list[bg.nn.Linear]
    settings: Settings


@bg.module
class Translator(Encoder):
    decoder_layers_with_a_rather_long_name: list[bg.nn.Linear]
    optional_projection_with_a_long_name: bg.nn.Linear | None = None

    def visit(self, visitor: bg.ModuleVisitor) -> None:
        """Mine."""
        bg.Module.visit(self, visitor)

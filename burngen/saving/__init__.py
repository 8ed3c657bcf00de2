"""Saving and loading a module: fitting the tensors of a file to its fields, and back."""

from burngen.saving import records  # noqa: F401  It gives the recorders their two methods.

"""Saving and loading a module: fitting the tensors of a file to its fields, and back."""

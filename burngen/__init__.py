"""Burn's module system for Python: readable generated code, on NumPy and JAX."""

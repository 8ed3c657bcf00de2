"""Noticing when something that a compiled function closed over has changed."""

"""Compilation, pytrees and sharding: where modules meet JAX's transforms."""

from burngen.transforms.jit import jit
from burngen.transforms.pytrees import merge, split
from burngen.transforms.sharding import shard

__all__ = ["jit", "merge", "shard", "split"]

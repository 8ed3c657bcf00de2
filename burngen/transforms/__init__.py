"""Compilation, loops, recomputation, pytrees and sharding: where modules meet JAX's transforms."""

from burngen.transforms.jit import jit
from burngen.transforms.pytrees import merge, split
from burngen.transforms.remat import remat
from burngen.transforms.scan import scan
from burngen.transforms.sharding import shard

__all__ = ["jit", "merge", "remat", "scan", "shard", "split"]

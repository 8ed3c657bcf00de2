"""Checkpoints: models, optimizers, plain values and the random state, in one file."""

from burngen.checkpoint.files import load_checkpoint, read_checkpoint, save_checkpoint

__all__ = ["load_checkpoint", "read_checkpoint", "save_checkpoint"]

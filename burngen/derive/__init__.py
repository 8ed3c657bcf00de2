"""The generator: from a live class, through its schema and the templates, to its methods."""

from burngen.derive.config_class import config
from burngen.derive.decorator import module, source

__all__ = ["config", "module", "source"]

"""The generator: two readers, one schema, the templates, and two writers."""

from burngen.derive.config_class import config
from burngen.derive.decorator import module, source

__all__ = ["config", "module", "source"]

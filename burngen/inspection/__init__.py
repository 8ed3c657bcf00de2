"""Looking inside a model as it runs."""

from burngen.inspection.outputs import capture
from burngen.inspection.table import summary

__all__ = ["capture", "summary"]

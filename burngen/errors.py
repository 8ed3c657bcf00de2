"""Every error and warning that burngen raises on purpose.

Each kind also descends from the built-in exception that Python code would expect in its place.
"""


class BurngenError(Exception):
    """The base of every error that burngen raises."""


class BurngenWarning(UserWarning):
    """The category of every warning that burngen gives."""


class ArgumentError(BurngenError, ValueError):
    """An argument or setting has a value that makes no sense."""


class DefinitionError(BurngenError, TypeError):
    """A module class is declared wrongly."""


class FieldError(BurngenError, TypeError):
    """A field holds a value that its declaration rules out."""


class UndeclaredError(BurngenError, AttributeError):
    """An attribute is not a declared field, or a declared field has no value."""


class ShapeError(BurngenError, ValueError):
    """A tensor has the wrong shape."""


class DTypeError(BurngenError, TypeError):
    """A tensor has the wrong dtype, or a value does not fit its dtype."""


class DeviceError(BurngenError, ValueError):
    """A device is unknown or unavailable, or one operation mixes devices."""


class IndexingError(BurngenError, IndexError):
    """An index or label is out of range."""


class GradientError(BurngenError, RuntimeError):
    """A gradient cannot be computed or applied."""


class TraceError(BurngenError, RuntimeError):
    """Compiled code would not do what the same code does eagerly."""


class LoadingError(BurngenError):
    """Stored values do not fit the module or optimizer. The message lists every mismatch."""


class RecorderError(BurngenError):
    """A file cannot be read or written."""


class ExportError(BurngenError):
    """A model cannot be exported faithfully. Nothing was written."""


class PortError(BurngenError):
    """A port does not match PyTorch. Its draft was written all the same."""

"""Recorders: the file formats that modules and optimizers are saved in."""

from burngen.record.limits import Limits
from burngen.record.reading import load_tensors
from burngen.record.recorders import (
    BinFileRecorder,
    BinGzFileRecorder,
    BurnpackFileRecorder,
    DefaultFileRecorder,
    JsonGzFileRecorder,
    NamedMpkFileRecorder,
    NamedMpkGzFileRecorder,
    PrettyJsonFileRecorder,
    PyTorchFileRecorder,
    Recorder,
    SafetensorsFileRecorder,
)

__all__ = [
    "BinFileRecorder",
    "BinGzFileRecorder",
    "BurnpackFileRecorder",
    "DefaultFileRecorder",
    "JsonGzFileRecorder",
    "Limits",
    "NamedMpkFileRecorder",
    "NamedMpkGzFileRecorder",
    "PrettyJsonFileRecorder",
    "PyTorchFileRecorder",
    "Recorder",
    "SafetensorsFileRecorder",
    "load_tensors",
]

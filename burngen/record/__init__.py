"""Recorders: the file formats that modules and optimizers are saved in."""

from burngen.record.limits import Limits as Limits
from burngen.record.reading import load_tensors as load_tensors
from burngen.record.recorders import BinFileRecorder as BinFileRecorder
from burngen.record.recorders import BinGzFileRecorder as BinGzFileRecorder
from burngen.record.recorders import BurnpackFileRecorder as BurnpackFileRecorder
from burngen.record.recorders import DefaultFileRecorder as DefaultFileRecorder
from burngen.record.recorders import JsonGzFileRecorder as JsonGzFileRecorder
from burngen.record.recorders import NamedMpkFileRecorder as NamedMpkFileRecorder
from burngen.record.recorders import NamedMpkGzFileRecorder as NamedMpkGzFileRecorder
from burngen.record.recorders import PrettyJsonFileRecorder as PrettyJsonFileRecorder
from burngen.record.recorders import PyTorchFileRecorder as PyTorchFileRecorder
from burngen.record.recorders import Recorder as Recorder
from burngen.record.recorders import SafetensorsFileRecorder as SafetensorsFileRecorder

__all__ = [name for name in dir() if callable(globals()[name])]

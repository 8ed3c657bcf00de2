"""Reading a file without its module."""

import warnings

from burngen.errors import BurngenWarning
from burngen.record.arrays import NDArray
from burngen.record.faults import plain
from burngen.record.opening import Readable, open_record
from burngen.record.recorders import Recorder, choices_of
from burngen.record.state_dict import remembering


def load_tensors(path: Readable, recorder: Recorder | None = None) -> dict[str, NDArray]:
    """Read a file of any format that has names, as a dict from dotted path to NumPy array.

    Names, layouts and dtypes are as stored, and the arrays remember the file's layout and settings
    for `load_state_dict`. A quantized tensor gives the floats it stands for.
    A tensor of a dtype that burngen lacks is left out, with a warning.
    """
    with open_record(path, choices_of(recorder, path)) as contents:
        tensors = contents.tensors.items()
        if lacking := [f"{plain(name)} {one.problem}" for name, one in tensors if one.problem]:
            message = f"Leaving out what cannot be read of {contents.name}."
            warnings.warn("\n  ".join([message, *lacking]), BurngenWarning, stacklevel=2)
        arrays = {name: tensor.values() for name, tensor in tensors if not tensor.problem}
        return remembering(arrays, contents.layout)

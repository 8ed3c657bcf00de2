"""The files in written_by_burn/. `python -m tests.interop.samples` has Burn write them anew."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

from tests.interop.burn import File, arrays, build

FOLDER = Path(__file__).parent / "written_by_burn"


class Sample(NamedTuple):
    version: str
    model: str
    format: str
    precision: str = "full"
    quantized: bool = False

    @property
    def file(self):
        kind = "int8" if self.quantized else self.precision
        stem = f"{self.model.lower()}-v{self.version[2:]}-{kind}"
        return File(FOLDER / stem, self.format, self.precision)

    def __str__(self):
        return self.file.path.name


SAMPLES = [
    Sample("0.18", "ConvNet", "mpk", "half"),
    Sample("0.18", "ConvNet", "bin.gz", "double"),
    Sample("0.18", "Transformer", "bin"),
    Sample("0.18", "Recurrent", "bin"),
    Sample("0.18", "Zoo", "bin"),
    Sample("0.18", "Containers", "bin"),
    Sample("0.18", "Containers", "mpk.gz"),
    Sample("0.18", "Containers", "json.gz", "half"),
    Sample("0.18", "Mlp", "json", quantized=True),
    Sample("0.21", "Containers", "bpk"),
    Sample("0.21", "Containers", "safetensors"),
    Sample("0.21", "Containers", "bin"),
    Sample("0.21", "Transformer", "bin"),
    Sample("0.21", "Recurrent", "bin"),
    Sample("0.21", "Recurrent", "mpk"),
    Sample("0.21", "Zoo", "bin"),
    Sample("0.21", "Mlp", "mpk", quantized=True),
]
# After three steps of Adam. The outputs under "adam" are those after three more.
ADAM_MODEL, ADAM_STATE = (File(FOLDER / f"adam-v18-{part}", "mpk") for part in ("model", "state"))


def outputs(name):
    """What Burn computed from a sample."""
    return arrays(json.loads((FOLDER / "outputs.json").read_text())[str(name)])


def write():
    burn, computed = build(), {}
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for sample in SAMPLES:
        prepare = ("vary", "quantize") if sample.quantized else ("vary",)
        actions = (*prepare, "save", sample.file, "load", sample.file, "run")
        computed[str(sample)] = burn[sample.version].text(sample.model, *actions)
    steps, saving = ("step",) * 3, ("save", ADAM_MODEL, "save-state", ADAM_STATE)
    computed["adam"] = burn["0.18"].text("train", "adam", *steps, *saving, *steps, "run")
    entries = ",\n".join(f'"{name}": {line.strip()}' for name, line in computed.items())
    (FOLDER / "outputs.json").write_text(f"{{\n{entries}\n}}\n")


if __name__ == "__main__":
    write()

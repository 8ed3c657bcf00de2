"""The files in written_by_burn/. `python -m tests.interop.samples` has Burn write them anew."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

from tests.interop.burn import File, Judges, arrays

FOLDER = Path(__file__).parent / "written_by_burn"


def blocks(*extents, dtype="F32"):
    storage = [*extents, 1, 1, 1, 1, 1][:5]
    return {"block": {"size": {"storage": storage, "len": len(extents)}, "dtype": dtype}}


def scheme_of(changes):
    """A scheme of Burn 0.22, as its judge takes one."""
    return json.dumps({"value": "Q8S", "store": "Native", "mode": "Symmetric"} | changes)


SCHEMES = {
    "int4-blocks": {"value": "Q4S"} | blocks(4, 1),
    "two-levels": blocks(2, 4, dtype="F16") | {"tensor": "F32"},
}


class Sample(NamedTuple):
    version: str
    model: str
    format: str
    precision: str = "full"
    quantized: str | None = None  # "int8", or one of SCHEMES.

    @property
    def quantizing(self):
        if self.quantized in SCHEMES:
            return "quantize-as", scheme_of(SCHEMES[self.quantized])
        return ("quantize",) if self.quantized else ()

    @property
    def file(self):
        kind = self.quantized or self.precision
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
    Sample("0.18", "Mlp", "json", quantized="int8"),
    Sample("0.19", "Mlp", "bpk"),
    Sample("0.20", "Recurrent", "bin"),
    Sample("0.21", "Containers", "bpk"),
    Sample("0.21", "Containers", "safetensors"),
    Sample("0.21", "Containers", "bin"),
    Sample("0.21", "Transformer", "bin"),
    Sample("0.21", "Recurrent", "bin"),
    Sample("0.21", "Recurrent", "mpk"),
    Sample("0.21", "Zoo", "bin"),
    Sample("0.21", "Mlp", "mpk", quantized="int8"),
    Sample("0.22", "Containers", "bpk"),
    Sample("0.22", "Mlp", "bpk", quantized="int8"),
    *(Sample("0.22", "Wide", "bpk", quantized=name) for name in SCHEMES),
]
# After three steps of Adam. The outputs under "adam VERSION" are those after three more.
ADAM = {
    version: [File(FOLDER / f"adam-v{version[2:]}-{part}", format) for part in ("model", "state")]
    for version, format in [("0.18", "mpk"), ("0.22", "bpk")]
}


def outputs(name):
    """What Burn computed from a sample."""
    return arrays(json.loads((FOLDER / "outputs.json").read_text())[str(name)])


def write():
    burn, computed = Judges(), {}
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for sample in SAMPLES:
        actions = ("vary", *sample.quantizing, "save", sample.file, "load", sample.file, "run")
        computed[str(sample)] = burn[sample.version].text(sample.model, *actions)
    for version, (model, state) in ADAM.items():
        actions = (*["step"] * 3, "save", model, "save-state", state, *["step"] * 3, "run")
        computed[f"adam {version}"] = burn[version].text("train", "adam", *actions)
    entries = ",\n".join(f'"{name}": {line.strip()}' for name, line in computed.items())
    (FOLDER / "outputs.json").write_text(f"{{\n{entries}\n}}\n")


if __name__ == "__main__":
    write()

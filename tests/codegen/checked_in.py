"""The generated code that is checked in. `make generate` runs this to rewrite it.

`generated/nn` and `generated/examples` hold the members of each class, as `burngen show` prints
them. `burngen/derive/typed.pyi` holds the types of the layers' records.
"""

import functools
import re
import textwrap
from pathlib import Path

from burngen.static.reader import Reader
from burngen.static.record_types import record_types

ROOT = Path(__file__).parents[2]
FOLDERS = {ROOT / "burngen" / "nn": "generated/nn", ROOT / "examples": "generated/examples"}
STUB = "burngen/derive/typed.pyi"
NOTICE = "# Generated from {}. Do not edit: run `make generate`.\n"
METHODS = """
    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...
"""


def members_file(reader, path):
    classes = [
        f"\n\nclass {cls.name}:\n" + textwrap.indent("\n".join(members.values()), "    ")
        for cls in reader.derived_in(reader.open(path))
        if (members := reader.members(cls))
    ]
    head = NOTICE.format(path.relative_to(ROOT).as_posix())
    return classes and f"{head}# fmt: off\nfrom burngen import runtime as _bg\n{''.join(classes)}"


def stub_file(reader):
    """A base for each layer whose class statement names one, as `typed.Linear`."""
    layers = {
        cls.name: cls
        for path in sorted((ROOT / "burngen" / "nn").glob("*.py"))
        for cls in reader.derived_in(reader.open(path))
        if re.search(rf"^class {cls.name}\(.*\btyped\.{cls.name}\)", path.read_text("utf-8"), re.M)
    }
    text = NOTICE.format("burngen/nn")
    text += "from burngen import runtime as _bg\nfrom burngen.base import Module\n"
    for name, cls in layers.items():
        text += f"\nclass {name}(Module):\n    class Record(_bg.TypedRecord):\n"
        types = record_types(reader, cls)
        for field in reader.schema(cls).fields:
            argument = re.sub(
                r"(?:\w+\.)*(\w+)\.Record",
                lambda found: f"{found[1] if found[1] in layers else 'Module'}.Record",
                types.get(field.name, "").strip('"'),
            )
            text += f"        {field.name}: _bg.{field.kind.value}{argument and f'[{argument}]'}\n"
        text += METHODS
    return text


@functools.cache
def expected():
    """The text of each file, by its path from the top of the project."""
    reader = Reader(FOLDERS)
    files = {
        f"{target}/{path.name}": text
        for folder, target in FOLDERS.items()
        for path in sorted(folder.glob("*.py"))
        if (text := members_file(reader, path))
    }
    return files | {STUB: stub_file(reader)}


def present():
    paths = [path for target in FOLDERS.values() for path in (ROOT / target).glob("*.py")]
    return {path.relative_to(ROOT).as_posix(): path for path in (*paths, ROOT / STUB)}


if __name__ == "__main__":
    for name in present().keys() - expected().keys():
        (ROOT / name).unlink()
    for name, text in expected().items():
        (ROOT / name).write_text(text, encoding="utf-8", newline="\n")

import re
from pathlib import Path

import burngen as bg


def test_the_generated_code_beside_the_first_class_is_real():
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    written, shown = (
        re.search(rf"```{kind}\n(.*?)```", text, re.S)[1] for kind in ("python", "pyi")
    )
    names = {"__name__": "readme"}
    exec(written, names)
    assert shown in bg.source(names["Net"])

import re

from tests.export.burn_models import README, readme_case


def test_the_rust_beside_the_first_class_is_real(tmp_path):
    shown = re.search(r"```rust\n(.*?)```", README, re.S)[1]
    written = (readme_case().export(tmp_path) / "src/lib.rs").read_text(encoding="utf-8")
    # The README leaves out the imports, and `new` where it has a comment instead.
    pieces = re.split(r" *// .*\n", shown)
    assert len(pieces) == 2
    assert re.search(".*".join(map(re.escape, pieces)) + r"\Z", written, re.S), written

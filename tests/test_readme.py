import re

import burngen as bg
from tests.export.burn_models import README, readme_case


def test_the_methods_beside_the_first_class_are_real():
    shown = re.search(r"```py\n(.*?)```", README, re.S)[1]
    generated = bg.source(readme_case().model)
    # The README shows two members whole, and names the others in a comment.
    methods, comment = shown.split("# And ")
    assert f"\n\n{methods}" in generated
    member = re.compile(r"^(?:def|class) (\w+)", re.M)
    named = member.findall(methods) + re.split(r", | and ", comment.rstrip(".\n"))
    assert sorted(named) == sorted(member.findall(generated))

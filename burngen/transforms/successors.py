"""Which input each output of a program replaces: it inherits the layout, and perhaps the memory.

An id alone does not tell, since a teacher that was cloned from its student has the student's ids.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from burngen.core import Param, ParamId


def match_by_id(
    olds: dict[int, Param], news: dict[int, Param], replaced: set[int], stepped: set[int]
) -> dict[int, int]:
    """For each key of `news`, the key of the one of `olds` that it succeeds, unless in doubt.

    Args:
        olds: The Params of the arguments.
        news: The Params of the result whose origin the trace did not see.
        replaced: Those of `olds` whose successor is known already.
        stepped: Those of `olds` that an optimizer updated.
    """
    holders: defaultdict[ParamId, set[int]] = defaultdict(set)
    for at, old in olds.items():
        holders[old.id].add(at)
    rivals = Counter((new.id, new._off) for new in news.values())
    found, taken = {}, set(replaced)
    # What trains chooses first.
    for key, new in sorted(news.items(), key=lambda item: item[1]._off):
        homes = holders[new.id]
        if len(homes) > 1:
            free = homes - taken if rivals[new.id, new._off] == 1 else set()
            homes = free & stepped or {at for at in free if olds[at]._off == new._off}
        if len(homes) == 1:
            (found[key],) = homes
            taken |= homes
    return found

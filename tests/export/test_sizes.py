"""Symbolic sizes against plain integers."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from burngen.backend.sizes import MayBeZero, Size, _bounds, at_least, evaluate, maximum, minimum

POINTS = [{"a": a, "b": b} for a, b in itertools.product([1, 2, 3, 7, 12], repeat=2)]
STEPS = [
    (f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
]
STEPS += [(minimum, min), (maximum, max)]


def combine(step, left, right):
    """Each side is a size with its value at every point."""
    if step[0] in (operator.floordiv, operator.mod) and 0 in right[1]:
        return left
    return step[0](left[0], right[0]), list(map(step[1], left[1], right[1]))


SIZES = st.recursive(
    st.integers(-4, 6).map(lambda n: (n, [n] * len(POINTS)))
    | st.sampled_from([(Size.of(label), [at[label] for at in POINTS]) for label in "ab"]),
    lambda inner: st.builds(combine, st.sampled_from(STEPS), inner, inner),
    max_leaves=6,
)


@settings(max_examples=300)
@given(SIZES, SIZES)
def test_sizes_compute_as_integers_do_and_a_proved_bound_holds(one, other):
    assert [evaluate(one[0], at) for at in POINTS] == one[1]
    assert not at_least(one[0], other[0]) or all(map(operator.ge, one[1], other[1]))


@settings(max_examples=200)
@given(SIZES)
def test_the_quick_bounds_hold(one):
    low, high = _bounds(one[0])
    assert all(low <= number <= high for number in one[1])


def test_a_label_that_may_be_zero_proves_less():
    assert at_least(Size.of("past"), 1)
    assert not at_least(Size.of(MayBeZero("past")), 1)
    assert at_least(Size.of(MayBeZero("past")) + Size.of("new"), 1)


def test_the_usual_sizes_simplify():
    batch, length = Size.of("batch"), Size.of("length")
    assert batch * length * 12 // (batch * 3) == 4 * length
    assert minimum(length - 1, length) == length - 1
    assert at_least((length - 1) // 2 + 1, 1)
    assert not at_least(length, 2)

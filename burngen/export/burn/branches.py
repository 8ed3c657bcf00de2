"""One method for calls that ran different code: a `match` or an `if` on what sets them apart.

The statements of two runs are lined up, and each stretch in which they differ becomes a branch.
With either answer, the result then does exactly what that run did.
"""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from burngen.backend.formulas import OPPOSITES
from burngen.export.burn import names
from burngen.export.burn.syntax import (
    ITEM,
    NONE,
    UNIT,
    Expr,
    atom,
    block,
    bound,
    free,
    items,
    let,
    literal,
    local_names,
    prefix,
    unwrapped,
    variables,
)

Code = tuple[Expr, ...]
State = Mapping[Expr, bool]
"""Whether each option is `Some`, and each flag or comparison true."""
_FEW = 5
_BOOLS = (literal(False).typed("bool"), literal(True).typed("bool"))


@dataclass(frozen=True)
class Run:
    """The code of one call, and the state of its switches."""

    statements: Code
    state: tuple[tuple[Expr, bool], ...]


def is_option(switch: Expr) -> bool:
    return switch.type != "bool"


def merged(runs: Sequence[Run], params: Sequence[Expr]) -> Code | None:
    """Code that does what each of `runs` did. None if their switches do not tell them apart."""
    if len({run.statements for run in runs}) == 1:
        return runs[0].statements
    states = [dict(run.state) for run in runs]
    for (a, one), (b, other) in itertools.combinations(zip(runs, states, strict=True), 2):
        if a.statements != b.statements and all(other.get(k, v) == v for k, v in one.items()):
            return None
    splitting = [one for one in states[0] if {state.get(one) for state in states} == {True, False}]
    # Among a few runs, each switch is tried as the outermost, and the shortest code wins.
    splitting.sort(key=lambda one: _variety(runs, one))
    found = (_split(runs, one, params) for one in splitting[: None if len(runs) <= _FEW else 1])
    return min(filter(None, found), key=lambda code: len([*block(code).walk()]), default=None)


def _split(runs: Sequence[Run], switch: Expr, params: Sequence[Expr]) -> Code | None:
    sides = [[run for run in runs if dict(run.state)[switch] is on] for on in (True, False)]
    yes, no = (merged(side, params) for side in sides)
    if yes is None or no is None or yes == no:
        return yes and no
    fork = _Fork(switch, _common(sides[0]), _common(sides[1]), local_names(*yes, *no))
    return fork.joined(*_with_defaults(yes, no, params), params)


def _common(runs: Sequence[Run]) -> State:
    return dict(one for one in runs[0].state if all(one in run.state for run in runs))


def _variety(runs: Sequence[Run], switch: Expr) -> tuple[int, bool, bool]:
    """Least for the switch that explains most. Among equals, options win, unwrapped ones first."""
    is_used = any(_opens(block(run.statements), switch) for run in runs)
    count = len({(dict(run.state)[switch], run.statements) for run in runs})
    return count, not is_used, not is_option(switch)


def _opens(code: Expr, option: Expr) -> bool:
    return any(one.kind == "unwrap" and one.parts[0] == option for one in code.walk())


def _given(expr: Expr, state: State) -> Expr:
    """What `expr` comes to where its switches are as in `state`."""

    def change(one: Expr) -> Expr | None:
        if one.text == "map" and one.parts[0].text == "as_ref":
            return NONE if state.get(one.parts[0].parts[0]) is False else None
        if one.text in ("is_some", "is_none") and one.parts[0] in state:
            return _BOOLS[state[one.parts[0]] == (one.text == "is_some")]
        if one.kind == "match" and one.parts[2].parts == (NONE,):
            return NONE if state.get(one.parts[0]) is False else None
        if one in state and one.kind != "field" and is_option(one):
            return one if state[one] else NONE
        return _BOOLS[state[one]] if one in state and not is_option(one) else None

    return expr.rewrite(change)


def _with_defaults(yes: Code, no: Code, params: Sequence[Expr]) -> tuple[Code, Code]:
    """Where one run has a variable and the other a literal, give the other that variable too."""
    for _ in range(2):
        for at, statement in enumerate(yes):
            target, taken = statement.parts[:1], local_names(*no, *params)
            if statement.kind != "let" or target[0].type != "usize" or target[0].text in taken:
                continue
            readers = [one for one in yes[at + 1 :] if target[0] in variables(one)]
            numbers = (x for x in block(no).walk() if x.type == "usize" and x.kind == "atom")
            for number in dict.fromkeys(numbers):
                forms = {one.swap(target[0], number): one for one in readers}
                if readers and set(forms) <= set(no):
                    start = max((no.index(one) + 1 for one in yes[:at] if one in no), default=0)
                    later = (forms.get(one, one) for one in no[start:])
                    no = (*no[:start], let(target[0], number), *later)
                    break
        yes, no = no, yes
    return yes, no


@dataclass(frozen=True)
class _Stretch:
    yes: Code
    no: Code
    same: Code | None = None
    """The one form of both, if they need no branch around whole statements."""

    def __add__(self, other: _Stretch) -> _Stretch:
        return _Stretch(self.yes + other.yes, self.no + other.no)


@dataclass(frozen=True)
class _Fork:
    """Two groups of runs, with the state that each has throughout."""

    first: Expr
    yes: State
    no: State
    taken: set[str]

    def joined(self, yes: Code, no: Code, params: Sequence[Expr]) -> Code | None:
        stretches = list(self._stretches(yes, no))
        while True:
            pieces = self._pieces(stretches)
            scope = {one.text: one for one in params}
            wrong = next((at for at, one in enumerate(pieces) if not _is_scoped(one, scope)), None)
            if wrong is None:
                return tuple(itertools.chain(*pieces))
            if len(stretches) == 1 and stretches[0].same is None:
                return None
            # A variable of one run alone is needed later, so the branch must reach that far.
            forks = [at for at, one in enumerate(stretches) if one.same is None]
            later = next((at for at in forks if at > wrong), None)
            if stretches[wrong].same is None and later is not None:
                start, stop = wrong, later
            elif stretches[wrong].same is None and wrong + 1 < len(stretches):
                start, stop = wrong, wrong + 1
            else:
                start, stop = max(wrong - 1, 0), wrong
            stretches[start : stop + 1] = [sum(stretches[start : stop + 1], _Stretch((), ()))]

    def _stretches(self, yes: Code, no: Code) -> Iterator[_Stretch]:
        for is_same, group in itertools.groupby(self._pairs(yes, no), lambda one: bool(one.same)):
            found = list(group)
            yield from found if is_same else [sum(found, _Stretch((), ()))]

    def _pairs(self, yes: Code, no: Code) -> Iterator[_Stretch]:
        """The statements of both runs, side by side."""
        left, right = ([self._outline(one) for one in code[:-1]] for code in (yes, no))
        last = _Stretch((), (), ())
        matcher = difflib.SequenceMatcher(None, left, right, autojunk=False)
        for _, a, b, c, d in matcher.get_opcodes():
            ours, theirs = list(yes[a:b]), list(no[c:d])
            for own, other, state in ((ours, no, self.no), (theirs, yes, self.yes)):
                while own and (_is_harmless(own[0], other) or _is_void(own[0], state)):
                    yield _Stretch((first := own.pop(0),), (first,), (first,))
            ending = []
            for own, state in ((ours, self.no), (theirs, self.yes)):
                while own and _is_void(own[-1], state):
                    ending.append(_Stretch((void := own.pop(),), (void,), (void,)))
            pairs = list(zip(ours, theirs, strict=False)) if len(ours) == len(theirs) else []
            found = [_Stretch((x,), (y,), self._either(x, y)) for x, y in pairs]
            is_equal = left[a:b] == right[c:d]
            if not is_equal and not (found and all(one.same for one in found)):
                found = [_Stretch(tuple(ours), tuple(theirs))] * bool(ours or theirs)
            found += reversed(ending)
            yield from found
            last = found[-1] if found else last
        is_apart = last.same is None and yes[-1] != no[-1]
        yield _Stretch(yes[-1:], no[-1:], self._either(yes[-1], no[-1], not is_apart))

    def _outline(self, statement: Expr) -> Expr:
        """Equal for statements that differ only in the options and flags that they pass on."""

        def blank(one: Expr) -> Expr | None:
            if one.kind == "unwrap":
                return one
            is_passed = one in self.yes or one in self.no or one.text in ("Some", "None")
            return NONE if is_passed or one in _BOOLS or one.type.startswith("Option<") else None

        return statement.rewrite(blank)

    def _either(self, yes: Expr, no: Expr, may_choose: bool = True) -> Code | None:
        found = self._blended(yes, no, [True] * may_choose)
        return None if found is None else (replace(found, notes=yes.notes or no.notes),)

    def _blended(self, yes: Expr, no: Expr, may_choose: list[bool]) -> Expr | None:
        """One form of both. It may branch around one value, and around any that is an option."""
        if yes == no or _given(yes, self.no) == no:
            return yes
        if _given(no, self.yes) == yes:
            return no
        if {yes, no} == set(_BOOLS):
            switch = min(self._switches(), key=is_option)
            return _condition(switch, self.yes[switch] == (yes == _BOOLS[True]))
        is_nested = yes.kind in ("block", "match", "if", "for")
        is_pattern = yes.kind in ("let", "assign", "for") and yes.parts[:1] != no.parts[:1]
        if (yes.head, yes.type) == (no.head, no.type) and yes.parts and not is_pattern:
            # A branch inside a block would have to know what that block has bound.
            left = [] if is_nested else list(may_choose)
            parts = [self._blended(a, b, left) for a, b in zip(yes.parts, no.parts, strict=True)]
            if None not in parts:
                may_choose[:] = may_choose if is_nested else left
                return yes.having(filter(None, parts))
        if NONE in (yes, no) and (kind := yes.type or no.type).startswith("Option<"):
            return self._choice((yes,), (no,)).typed(kind, yes.hint or no.hint)
        is_value = yes.is_tensor or yes.type in ("usize", "i64", "f64") or yes.type.startswith("(")
        if is_value and yes.type == no.type and may_choose:
            may_choose.pop()
            choice = self._choice((yes,), (no,))
            return choice if choice.parts[0].kind == "field" else replace(choice, hint=yes.hint)
        return None

    def _switches(self) -> list[Expr]:
        """Those that tell the two groups apart."""
        others = (one for one, on in self.yes.items() if self.no.get(one) is (not on))
        return list(dict.fromkeys([self.first, *others]))

    def _choice(self, yes: Code, no: Code) -> Expr:
        code = block(yes + no)
        switch = min(self._switches(), key=lambda one: (not _opens(code, one), is_option(one)))
        on, off = (block(yes), block(no)) if self.yes[switch] else (block(no), block(yes))
        kind, name = (yes + no)[-1].type, names.snake(switch.text) * is_option(switch)
        if not _opens(on, switch):
            is_flipped = not on.parts
            test = _condition(switch, not is_flipped)
            return Expr("if", "", (test, off, on) if is_flipped else (test, on, off), kind, name)
        if switch.kind == "var":
            return Expr("match", switch.text, (switch, on, off), kind, name)
        name = names.unused(name, self.taken)
        on = on.swap(unwrapped(switch), atom(name).typed(ITEM))
        return Expr("match", name, (switch, on, off), kind, name)

    def _pieces(self, stretches: Sequence[_Stretch]) -> list[Code]:
        pieces: list[Code] = []
        live: set[Expr] = set()
        for one in reversed(stretches):
            pieces.append(one.same or self._branches(one, live if pieces else None))
            live = free(pieces[-1], live)
        return pieces[::-1]

    def _branches(self, stretch: _Stretch, live: set[Expr] | None) -> Code:
        """A branch that gives the variables in `live` which it sets, or else the result."""
        code = stretch.yes + stretch.no
        notes = tuple(note for one in code for note in one.notes if note.about == "if")
        if live is None:
            return (replace(self._choice(stretch.yes, stretch.no), notes=notes),)
        made = (one for statement in code for one in bound(statement).values())
        results = [one for one in dict.fromkeys(made) if one in live]
        if not results:  # Each arm then opens the option that it needs.
            arms = [(stretch.yes, ())] * bool(stretch.yes) + [((), stretch.no)] * bool(stretch.no)
            return tuple(replace(let(UNIT, self._choice(*one)), notes=notes) for one in arms)
        result = results[0] if len(results) == 1 else items("(", results)
        choice = self._choice((*stretch.yes, result), (*stretch.no, result))
        return (replace(let(result, choice), notes=notes),)


def _is_harmless(statement: Expr, other: Code) -> bool:
    """Whether a statement only names a field or the device, by a name that `other` does not use."""
    target, value = statement.parts[0], statement.parts[-1]
    is_cheap = value.kind == "field" or (value.kind, value.text) == ("method", "device")
    is_sure = all(one.kind != "unwrap" for one in value.walk())
    is_free = target.kind == "var" and target.text not in local_names(*other)
    return statement.kind == "let" and is_cheap and is_sure and is_free and not target.is_tensor


def _is_void(statement: Expr, state: State) -> bool:
    """Whether `statement` is a branch that changes nothing in this state."""
    if statement.kind != "let" or (choice := statement.parts[1]).kind not in ("match", "if"):
        return False
    test, target = choice.parts[0], statement.parts[0]
    answers = {_BOOLS[False]: False, _BOOLS[True]: True}
    on = state.get(test) if choice.kind == "match" else answers.get(_given(test, state))
    return on is not None and choice.parts[2 - on].parts == (() if target == UNIT else (target,))


def _condition(switch: Expr, on: bool) -> Expr:
    if is_option(switch):
        return switch.method("is_some" if on else "is_none").typed("bool")
    if on:
        return switch
    if switch.kind == "binary" and switch.parts[0].type != "f64":
        return replace(switch, text=OPPOSITES[switch.text])
    return switch.parts[0] if switch.text == "!" else prefix("!", switch).typed("bool")


def _is_scoped(code: Code, scope: dict[str, Expr]) -> bool:
    """Whether each variable that `code` reads is the one of that name. It updates `scope`."""
    for statement in code:
        if any(scope.get(one.text) != one for one in free([statement])):
            return False
        scope |= bound(statement) if statement.kind == "let" else {}
    return True

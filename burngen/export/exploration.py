"""Runs a model with every answer to its questions about sizes, to tell checks from branches."""

from __future__ import annotations

import dataclasses
import dis
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from burngen.backend.formulas import bare
from burngen.backend.recording import Question
from burngen.backend.sizes import MayBeZero, Size, evaluate
from burngen.errors import ExportError
from burngen.export import source
from burngen.export.examples import failure
from burngen.export.graph import Check, CodePlace, Constant, Graph, Value, Weight, refusal
from burngen.export.recording import Recording

Answers: TypeAlias = dict[Question, bool]
_MOST_RUNS = 500
_MOST_EXTRA_QUESTIONS = 25  # In one run, beyond the example's. A loop on a size never runs out.


class Branch(ExportError):
    """What the model computes depends on a dynamic size."""

    by_user: bool
    size: Size


def explore(run: Callable[[Recording], Graph], sizes: Mapping[str, int]) -> Graph:
    """The graph for the example's answers, with a check for each answer that only raises."""
    recording = Recording(sizes)
    try:
        graph = run(recording)
    except ExportError:
        raise
    except Exception as error:
        message = f"This runs in Python, but not on an export's stand-ins for tensors: {error}"
        raise recording.refused or failure(message, error) from error
    expected = outline(graph)
    pairs = enumerate(zip(expected, outline(run(Recording(sizes))), strict=False))
    if (at := next((at for at, (a, b) in pairs if a != b), None)) is not None:
        raise refusal(
            "Two runs of the model differ here, so it uses random numbers or state from "
            "outside. Pass those in as inputs.",
            places_of(graph, at),
        )
    failures: list[tuple[Answers, str, bool]] = []
    # An assert that ended one run ends the next from the same lines, as in each layer of a stack.
    confirmed = set()
    pending, runs = _alternatives(recording, {}), 0
    while pending:
        answers, asker = pending.pop()
        question = next(reversed(answers))
        places, is_asserted = asker.asked[question], question in asker.asserted
        lines = tuple((place.code, place.offset) for place in places)
        if is_asserted and lines in confirmed:
            failures.append((answers, source.complaint(places[-1]), True))
            continue
        other, runs = Recording(sizes, answers), runs + 1
        if runs > _MOST_RUNS or len(answers) > len(recording.answers) + _MOST_EXTRA_QUESTIONS:
            raise refusal(
                "The model's comparisons of dynamic sizes have too many outcomes to try them all. "
                "Compare fewer, or leave those axes out of `dynamic`.",
                places,
            )
        is_caught = any(map(source.is_tried, places))
        try:
            agrees = outline(run(other)) == expected
        except ExportError:  # Python runs here, though an export cannot.
            agrees = False
        except Exception as error:
            agrees = not other.refused and not other.worked_since_asking and _is_raised(error)
            words = source.complaint(places[-1]) if is_asserted else _words(error, places)
            failures.append((other.answers, words, is_asserted))
            confirmed |= {lines} if is_asserted and not is_caught else set()
        if not agrees:
            raise _branch(question, places, by_user=is_caught or question in asker.by_user)
        pending += _alternatives(other, answers)
    return dataclasses.replace(graph, checks=_checks(failures))


def _branch(question: Question, places: tuple[CodePlace, ...], *, by_user: bool) -> Branch:
    relation, *sizes = question
    size = sizes[0]
    message = (
        f"What the model computes depends on whether `{size} {relation} 0`, so the example's "
        "answer would be baked in. Write one way for all sizes (a slice stops at the end by "
        "itself), or leave the axis out of `dynamic`."
    )
    if not by_user:
        message = (
            f"An operation of burngen's works in one way if `{size} {relation} 0` and in another "
            "if not, and an export holds only one. Give it a fixed number, or leave the axis out "
            "of `dynamic`."
        )
    if zeros := sorted(label for label in size.labels if type(label) is MayBeZero):
        at_zero, at_one = (evaluate(size, dict.fromkeys(size.labels, n)) for n in (0, 1))
        if (at_zero == 0 if relation == "==" else at_zero < 0 <= at_one) and len(size.labels) == 1:
            message += f" If `{zeros[0]}` is never 0, assert that first."
    error = Branch(str(refusal(message, places)))
    error.by_user, error.size = by_user, size
    return error


def _alternatives(recording: Recording, given: Answers) -> list[tuple[Answers, Recording]]:
    """For each question that was left to the run: the answers before it, and its other answer."""
    answers = list(recording.answers.items())
    return [
        (dict(answers[:at]) | {question: not answer}, recording)
        for at, (question, answer) in enumerate(answers)
        if question not in given
    ]


def _words(error: Exception, places: tuple[CodePlace, ...]) -> str:
    written = str(error).partition("\n")[0] or "".join(map(source.complaint, places[-1:]))
    return written or type(error).__name__


def _checks(failures: list[tuple[Answers, str, bool]]) -> tuple[Check, ...]:
    """A check for each way to fail, without the answers on that way that make no difference."""
    ways = [set(answers.items()) for answers, _, _ in failures]
    for way, (answers, _, _) in sorted(zip(ways, failures, strict=True), key=lambda x: len(x[0])):
        for question, answer in list(answers.items())[:-1]:
            instead = way ^ {(question, answer), (question, not answer)}
            if any(other <= instead for other in ways):  # It would fail with the other answer too.
                way.remove((question, answer))
    found: dict[frozenset[Any], Check] = {}
    for way, (answers, message, is_asserted) in zip(ways, failures, strict=True):
        held = [(one, answer) for one, answer in answers.items() if (one, answer) in way]
        kept = tuple((one[0], size, answer) for one, answer in held for size in one[1:])
        found[frozenset(way)] = Check(kept, message, is_asserted and len(kept) == 1)
    return tuple(reversed(found.values()))


def _is_raised(error: Exception) -> bool:
    """Whether a `raise` or an `assert` made the error, and not a stand-in that failed to serve."""
    step = error.__traceback__
    while step is not None and step.tb_next is not None:
        step = step.tb_next
    return step is not None and (
        step.tb_frame.f_code.co_code[step.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    )


def outline(graph: Graph) -> list[Any]:
    """An entry for each core operation, which is equal for graphs that compute the same."""
    numbers: dict[Value, Any] = {value: name for name, value in graph.inputs.items()}

    def plain(item: Any) -> Any:
        if isinstance(item, Constant):
            return item.dtype, item.shape, item.data.tobytes()
        if isinstance(item, Value):
            return item if isinstance(item, Weight) else numbers.setdefault(item, len(found))
        if isinstance(item, dict | list | tuple):
            return list(map(plain, item.items() if isinstance(item, dict) else item))
        if isinstance(item, int | float) and not isinstance(item, bool):
            return bare(item) if item == item else "nan"
        return item if isinstance(item, Size) else repr(item)

    found: list[Any] = []
    for node in graph.core():
        if node.op == "identity":
            numbers[node.result] = plain(node.args["x"])
        else:
            result = node.result
            found.append((node.op, plain(node.args), plain(result), result.dtype, result.shape))
    return [*found, plain(graph.outputs)]


def places_of(graph: Graph, position: int) -> tuple[CodePlace, ...]:
    """The user's last place at the core operation with this number."""
    places: tuple[CodePlace, ...] = ()
    for node in graph.nodes():
        places = node.places or places
        if node.body is None and node.op != "identity" and (position := position - 1) < 0:
            break
    return places

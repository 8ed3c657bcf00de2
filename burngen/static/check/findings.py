"""Every rule, on every file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import libcst as cst

from burngen.derive.decorator import module
from burngen.errors import DefinitionError
from burngen.static.check import constructors, declarations, uses
from burngen.static.check.inference import Inference
from burngen.static.check.statements import Finding, Statements
from burngen.static.inputs import each_file, python_files
from burngen.static.scopes import Class
from burngen.static.source import SourceError


def check(paths: Sequence[Path]) -> tuple[int, list[str]]:
    """How many files there are, and each mistake as `file:line: message`."""
    reader = Inference(paths)
    heirs: dict[Class, list[Class]] = defaultdict(list)

    def read(path: Path) -> None:
        for cls in reader.file(reader.open(path)).classes:
            for base in (reader.lineage(cls) or ())[1:]:
                heirs[base].append(cls)

    each_file(files := python_files(paths), read)
    found = each_file(files, lambda path: _mistakes(reader, reader.file(reader.open(path)), heirs))
    return len(files), list(dict.fromkeys(mistake for in_file in found for mistake in in_file))


def _mistakes(reader: Inference, file: Statements, heirs: Mapping[Class, list[Class]]) -> list[str]:
    findings = list(uses.undeclared_attributes(reader, file, heirs))
    findings += uses.discarded_results(reader, file)
    refusals = []
    for cls in file.classes:
        if cls.node not in file.expected and reader.lineage(cls) and reader.is_module(cls):
            findings += (own := list(_in_class(reader, cls, heirs.get(cls, []))))
            if not own and (refusal := _refusal(reader, cls)):
                refusals.append((file.source.start(cls.place.top, cls.node.name), refusal))
    located = [
        (file.source.start(one.place.top, one.node), str(one.place.error(one.node, one.message)))
        for one in findings
        if one.node not in file.expected
    ]
    return [text for _, text in sorted(located + refusals)]


def _in_class(reader: Inference, cls: Class, heirs: list[Class]) -> Iterator[Finding]:
    if not _may_be_decorated_otherwise(reader, cls):
        yield from declarations.missing_decorator(reader, cls)
    yield from declarations.shared_parameters(reader, cls)
    yield from declarations.hidden_by_a_container(reader, cls)
    yield from constructors.unset_fields(reader, cls, heirs)


def _may_be_decorated_otherwise(reader: Inference, cls: Class) -> bool:
    """By a decorator that calls `module`, by a base's hook, or by a call further down."""
    if reader.decorated(cls) is not cls or reader.bindings_of(cls, "__init_subclass__"):
        return True
    calls = reader.file(cls.source).calls_on.get(cls.name, ())
    return any(reader.evaluate(call.func, cls.place) is module for call in calls)


def _refusal(reader: Inference, cls: Class) -> str | None:
    """What else `@module` would raise for `cls`, unless the fault lies with a base."""
    bases = (reader.lineage(cls) or [cls])[1:]
    if not reader.is_decorated(cls) or any(any(_in_class(reader, one, [])) for one in bases):
        return None
    try:
        reader.schema(cls)
    except SourceError as error:
        # The reader's other errors are about what it cannot know, which is no mistake.
        return str(error) if isinstance(error.__context__, DefinitionError) else None
    try:
        if any(isinstance(one.decorator, cst.Call) for one in cls.node.decorators):
            reader.members(cls)  # This renders the user's own templates.
    except SourceError as error:
        return str(error)
    return None

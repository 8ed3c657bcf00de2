"""Where the import of the runtime goes, so that imports which were sorted still are."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import libcst as cst

from burngen.static.additions import IMPORT
from burngen.static.finder import is_local
from burngen.static.scopes import name_of
from burngen.static.source import Source
from burngen.static.values import is_standard


@dataclass(frozen=True)
class _Import:
    index: int
    line: cst.SimpleStatementLine
    module: str
    member: str | None

    @property
    def package(self) -> str:
        """The top-level package, or "" for a relative import."""
        return self.module.partition(".")[0]

    @property
    def comes_first(self) -> bool:
        """Whether isort puts it above the runtime's import, if the two are in one section."""
        if self.member is None:
            return True
        member = "" if self.member[0].isupper() else self.member
        return bool(self.package) and (self.module.lower(), member) < ("burngen", "runtime")

    def continues(self, above: _Import) -> bool:
        """Whether the two are neighbours in one section."""
        comments = [line.comment is not None for line in self.line.leading_lines]
        in_order = (bool(above.member), above.module) <= (bool(self.member), self.module)
        # isort also leaves a blank line above a comment in the middle of a section.
        only_commented = any(comments) and in_order and not is_standard(above.package)
        return above.index == self.index - 1 and (all(comments) or only_commented)


def place_import(source: Source, before: int) -> tuple[int, list[str]]:
    """The lines to add above the top-level statement `before`, and the line that they follow."""
    found = (_read(index, node) for index, node in enumerate(source.tree.body[:before]))
    imports = [one for one in found if one is not None]
    anchor = next((one for one in imports if one.package == "burngen"), None)
    anchor = anchor or next((one for one in imports if _is_third_party(source, one)), None)
    if anchor is None:
        return _new_section(source, imports)
    section = next(section for section in _sections(imports) if anchor in section)
    comment = anchor.line.trailing_whitespace.comment
    statement = f"{IMPORT}  # noqa: E402" if comment and "E402" in comment.value else IMPORT
    above = [one for one in section if one.comes_first]
    if above:
        return source.lines_before(above[-1].index + 1), [statement]
    return _top_of(source, section[0]), [statement]


def _new_section(source: Source, imports: list[_Import]) -> tuple[int, list[str]]:
    standard = list(itertools.takewhile(lambda one: is_standard(one.package), imports))
    if standard:
        return source.lines_before(standard[-1].index + 1), ["", IMPORT]
    if imports:
        return _top_of(source, imports[0]), [IMPORT, ""]
    if source.tree.get_docstring() is not None:
        return source.lines_before(1), ["", IMPORT]
    return source.lines_before(0), [IMPORT, ""]


def _top_of(source: Source, one: _Import) -> int:
    """The line after which an import starts, along with the comments that touch it."""
    leading = one.line.leading_lines
    blanks = [number for number, line in enumerate(leading, 1) if line.comment is None]
    return source.lines_before(one.index) + max(blanks, default=0)


def _read(index: int, line: cst.BaseStatement) -> _Import | None:
    if not isinstance(line, cst.SimpleStatementLine):
        return None
    match line.body[0]:
        case cst.Import(names=[first, *_]):
            return _Import(index, line, name_of(first.name), None)
        case cst.ImportFrom(module=module, names=names, relative=dots):
            name = "." * len(dots) + (name_of(module) if module else "")
            member = "*" if isinstance(names, cst.ImportStar) else name_of(names[0].name)
            return _Import(index, line, name, member)
    return None


def _sections(imports: list[_Import]) -> list[list[_Import]]:
    sections: list[list[_Import]] = []
    for one in imports:
        if sections and one.continues(sections[-1][-1]):
            sections[-1].append(one)
        else:
            sections.append([one])
    return sections


def _is_third_party(source: Source, one: _Import) -> bool:
    if not one.package or is_standard(one.package):
        return False
    return not is_local(one.package, source.path)

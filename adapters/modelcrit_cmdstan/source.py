"""What a Stan program's text declares. The executable reports no types and no bounds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from modelcrit_cmdstan.expressions import Node, parse, tokens

_COMMENT_OR_STRING = re.compile(r'"[^"]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#include\s*["<]?([^\s">]+)[">]?', re.MULTILINE)
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_ASSIGNMENT = r"\b{}\b(?: \[[^;=]*\])* (?:\.?[-+*/] )?= "


@attrs.frozen
class Declaration:
    """A variable's type, without its sizes, and its lower, upper, offset and multiplier."""

    kind: str
    limits: Mapping[str, Node] = attrs.field(factory=dict)

    @property
    def bounds(self) -> dict[str, Node]:
        return {side: node for side, node in self.limits.items() if side in ("lower", "upper")}


class Source:
    """The text of a program that Stan has compiled, and so is known to be valid.

    Attributes:
        data, transformed_data, parameters: Declarations by name, with a tuple's members as
            `pair.1`, `pair.2`.
        definitions: The transformed data that are set once, outside any loop or branch.
    """

    def __init__(self, path: Path | None) -> None:
        self.text = "" if path is None else _read(path, path.parent)
        self._blocks = _blocks(tokens(self.text))
        self.parameters = self._declarations("parameters")
        self.data = self._declarations("data")
        self.transformed_data = self._declarations("transformed data")
        self.definitions = self._definitions()

    def _declarations(self, block: str) -> dict[str, Declaration]:
        found: dict[str, Declaration] = {}
        for statement in _statements(self._blocks.get(block, [])):
            members, rest = _type(statement)
            for name, *_ in _split(rest, ",") if members else ():
                found |= {name + suffix: member for suffix, member in members.items()}
        return found

    def _definitions(self) -> dict[str, Node]:
        block = self._blocks.get("transformed data", [])
        text, found = " ".join(block), {}
        for statement in _statements(block):
            members, rest = _type(statement)
            for part in _split(rest, ",") if members else [statement]:
                if part[1:2] == ["="] and len(re.findall(_ASSIGNMENT.format(part[0]), text)) == 1:
                    found[part[0]] = parse(part[2:])
        return found

    @property
    def adjusts_jacobian(self) -> bool:
        """Whether it has Jacobian terms of its own, which Stan drops along with the built-in ones."""
        return bool(re.search(r"\bjacobian\s*\+=|_jacobian\s*\(", self.text))

    @property
    def has_random_data(self) -> bool:
        return any(word.endswith("_rng") for word in self._blocks.get("transformed data", []))

    def outcomes(self) -> dict[str, set[str]]:
        """The variables that `_lpdf` and `_lpmf` functions score, each with the measures used."""
        found: dict[str, set[str]] = {}
        for letter, name in re.findall(r"_lu?p([dm])f\s*\(\s*(\w+)\s*[\[|)]", self.text):
            found.setdefault(name, set()).add("continuous" if letter == "d" else "discrete")
        return found


def _read(path: Path, folder: Path) -> str:
    """The text without comments, and with the included files that lie in the program's folder."""

    def included(match: re.Match[str]) -> str:
        file = folder / match[1].lstrip("/")
        return f"\n{_read(file, folder)}\n" if file.is_file() else ""

    def blank(match: re.Match[str]) -> str:
        return match[0] if re.fullmatch(r'"[\w./-]+"', match[0]) else " "  # may name an include

    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return _INCLUDE.sub(included, _COMMENT_OR_STRING.sub(blank, text))


def _outside_brackets(words: Sequence[str]) -> Iterator[int]:
    """The positions after which no bracket is open."""
    depth = 0
    for at, word in enumerate(words):
        depth += _DEPTH.get(word, 0)
        if depth == 0:
            yield at


def _split(words: Sequence[str], *separators: str) -> list[list[str]]:
    cuts = [at for at in _outside_brackets(words) if words[at] in separators]
    parts = zip([-1, *cuts], [*cuts, len(words)], strict=True)
    return [list(words[a + 1 : b]) for a, b in parts if b > a + 1]


def _statements(words: Sequence[str]) -> list[list[str]]:
    return _split(words, ";", "}")


def _blocks(words: Sequence[str]) -> dict[str, list[str]]:
    opened = [block for block in _split(words, "}") if "{" in block]
    return {" ".join(b[: b.index("{")]): b[b.index("{") + 1 :] for b in opened}


def _after_group(words: Sequence[str]) -> int:
    return next(_outside_brackets(words), len(words)) + 1


def _type(words: Sequence[str]) -> tuple[dict[str, Declaration], Sequence[str]]:
    """The type that starts a statement, by member of a tuple, and the words after it."""
    kind, rest = words[0], words[1:]
    if kind == "array":
        return _type(rest[_after_group(rest) :])
    if kind == "tuple":
        end = _after_group(rest)
        members: dict[str, Declaration] = {}
        for number, part in enumerate(_split(rest[1 : end - 1], ","), start=1):
            members |= {f".{number}{suffix}": member for suffix, member in _type(part)[0].items()}
        return members, rest[end:]
    if not re.fullmatch(r"int|real|complex|simplex|\w*(vector|matrix|ordered)|cholesky_\w+", kind):
        return {}, words
    limits = {}
    if rest and rest[0] == "<":
        end = next(at for at in _outside_brackets(rest) if rest[at] == ">")
        limits = {part[0]: parse(part[2:]) for part in _split(rest[1:end], ",")}
        rest = rest[end + 1 :]
    if rest and rest[0] == "[":
        rest = rest[_after_group(rest) :]
    # A variable that merely has a name such as `my_vector` is followed by no other name.
    return (
        ({"": Declaration(kind, limits)}, rest)
        if not rest or rest[0].isidentifier()
        else ({}, words)
    )

"""Read the job's source at a place that is written `file.py:line`, as records have it."""

import ast
import linecache
import os
from collections.abc import Iterable

from ..core.paths import shorten
from .syntax import SCOPES, parse

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.DictComp, ast.GeneratorExp)


def place_of(frame: str) -> str:
    """`file.py:line`, from `file.py:line in function`."""
    return frame.rpartition(" in ")[0] or frame


class Sources:
    def __init__(self, paths: Iterable[str] = ()) -> None:
        """`paths` are the files that are known by their full names. Others are in this folder."""
        self._paths = {shorten(os.path.abspath(path)): path for path in paths}

    def _find(self, place: str) -> tuple[str, int]:
        name, _, line = place.rpartition(":")
        path = self._paths.get(name, name)
        is_source = line.isdecimal() and path.endswith(".py") and os.path.isfile(path)
        return (os.path.abspath(path), int(line)) if is_source else ("", 0)

    def text(self, place: str) -> str:
        return linecache.getline(*self._find(place)).strip()

    def _around(self, place: str) -> list[ast.AST]:
        """What spans the line inside its function, outermost first."""
        path, line = self._find(place)
        tree = parse(path) if path else None
        spanning = [
            node
            for node in (ast.walk(tree) if tree else ())
            if getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)
        ]
        # A lambda on the line may be what the line calls, or what it is in.
        scopes = [n for n, it in enumerate(spanning) if isinstance(it, SCOPES[:2])]
        return spanning[scopes[-1] + 1 :] if scopes else spanning

    def loop_around(self, place: str) -> str | None:
        """The place of the outermost Python loop that the line is in."""
        loop = next((node for node in self._around(place) if isinstance(node, _LOOPS)), None)
        return f"{place.rpartition(':')[0]}:{loop.lineno}" if loop else None

    def has_keyword(self, place: str, name: str) -> bool:
        """Whether a call on the line is given the keyword, on whichever of its lines."""
        calls = (node for node in self._around(place) if isinstance(node, ast.Call))
        return any(keyword.arg == name for call in calls for keyword in call.keywords)

"""A value that is written in a script."""

from dataclasses import dataclass
from typing import Any

from .paths import shorten


@dataclass(frozen=True)
class Constant:
    name: str
    value: Any
    path: str
    line: int
    column: int  # in bytes of UTF-8, as `ast` counts
    owner: str = ""  # the function or class whose default it is, or that it is passed to
    is_default: bool = False
    is_variable: bool = False

    @property
    def site(self) -> str:
        return f"{shorten(self.path)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.name} = {self.value!r:.30} at {self.site}"

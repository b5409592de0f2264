"""Records get shared, so paths are shortened and secrets masked before anything is written."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

MASK = "***"
_KEY = r"(?:api|access|private|secret|license|wandb|hf|comet|neptune)[-_.]?key"
_NAME = rf"[\w.-]*(?:token|secret|passw(?:or)?d|passphrase|credential|auth|{_KEY})"
_SECRET_NAME = re.compile(rf"-*(?:{_NAME}|key)", re.I)
_ASSIGNED = re.compile(rf"(?<![\w.-])(?:{_NAME}=|--(?:key[= ]|{_NAME} ))['\"]?([^\s'\"&]+)", re.I)
_BY_FORM = re.compile(
    r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)|(?<=Bearer )[\w.~+/=-]+"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|sk-|xox[bp]-|AKIA)[\w-]{12,}|\b[0-9a-f]{40}\b"
)


class Scrubber:
    def __init__(self, argv: Iterable[str] = ()) -> None:
        words = list(argv)
        secrets = {match[1] for word in words for match in _ASSIGNED.finditer(word)}
        for flag, value in pairwise(words):
            if flag.startswith("-") and _SECRET_NAME.fullmatch(flag) and not value.startswith("-"):
                secrets.add(value)
        # A short value, masked everywhere, would blot out unrelated text.
        self._secrets = sorted((s for s in secrets if len(s) >= 6), key=len, reverse=True)
        self._short = secrets.difference(self._secrets)
        self._folders = [(f"{os.getcwd()}/", ""), (f"{Path.home()}/", "~/")]

    def __call__(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {
                key: MASK if isinstance(v, str) and _SECRET_NAME.fullmatch(key) else self(v)
                for key, v in data.items()
            }
        if isinstance(data, list | tuple):
            return [self(item) for item in data]
        return self._text(data) if isinstance(data, str) else data

    def _text(self, text: str) -> str:
        if text in self._short:
            return MASK
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        text = re.sub(r"\S{2000,}", lambda m: f"{m[0][:200]}...", text)
        text = _ASSIGNED.sub(lambda m: m[0][: m.start(1) - m.start()] + MASK, text)
        text = _BY_FORM.sub(MASK, text)
        text = re.sub(r"(?<![\w.~/])/[^\s\"']*/(?:site|dist)-packages/", "", text)
        for folder, short in self._folders:
            if len(folder) > 2:
                text = re.sub(rf"(?<![\w.~/]){re.escape(folder)}", short, text)
        # Any other path keeps its last folder and its name.
        return re.sub(r"(?<![\w.~:/*])(?:/[\w.@+-]+)+(/[\w.@+-]+/[\w.@+-]+)", r"...\1", text)

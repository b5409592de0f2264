"""Find the user's line among stack frames."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType

from ..core.paths import is_installed, shorten

OWN_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PLUMBING = (
    OWN_FOLDER,
    os.path.join(os.path.dirname(OWN_FOLDER), "chunking.py"),
    os.path.join(os.path.dirname(OWN_FOLDER), "api.py"),
    "<frozen",
)
_LIBRARIES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "brax",
    "mujoco",
    "equinox",
    "chex",
    "distrax",
    "absl",
)
_STDLIB = sysconfig.get_path("stdlib")


def is_plumbing(path: str) -> bool:
    in_stdlib = path.startswith(_STDLIB) and not is_installed(path)
    return in_stdlib or path.startswith(_PLUMBING) or "/jax/_src/" in path


def is_library(path: str) -> bool:
    """A user's env may be an installed package too, so only the frameworks count."""
    return is_installed(path) and shorten(path).split("/")[0] in _LIBRARIES


def user_line(frames: Iterable[tuple[str, int]]) -> str | None:
    """The innermost line of the user's code; else the innermost of a library's."""
    lines = [frame for frame in frames if not is_plumbing(frame[0])]
    best = [frame for frame in lines if not is_library(frame[0])] or lines
    return f"{shorten(best[0][0])}:{best[0][1]}" if best else None


def stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def caller() -> FrameType | None:
    """Whoever called into JAX."""
    return next((f for f in stack() if not is_plumbing(f.f_code.co_filename)), None)


def site(frame: FrameType | None) -> str | None:
    return f"{shorten(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else None

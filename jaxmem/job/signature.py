"""Check names and values against the function that will receive them."""

import contextlib
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..core.errors import BadInput, unknown
from .words import SWITCH

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def parameters(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        found = inspect.signature(fn).parameters
    except (TypeError, ValueError):
        return {}
    return {name: parameter for name, parameter in found.items() if parameter.kind in _NAMED}


def takes_any_name(fn: Callable[..., Any]) -> bool:
    try:
        return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        return True


def is_plain(value: Any) -> bool:
    """Whether YAML and JSON can hold it."""
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return all(type(key) is str and is_plain(item) for key, item in value.items())
    return value is None or type(value) in (bool, int, float, str)


def checked(
    fn: Callable[..., Any],
    given: Mapping[str, Any],
    what: str,
    words: Mapping[str, str] | None = None,
    also_named: Iterable[str] = (),
) -> dict[str, Any]:
    """`given`, under `fn`'s own names and in the types that it asks for.

    `words` has the config's spelling of a value, for a parameter that wants `off` as text.
    """
    known = parameters(fn)
    for name in also_named:
        if name not in known and not takes_any_name(fn):
            raise unknown(what, name, known)
    # Brax's envs pass the rest on to their base class.
    passes_on = inspect.isclass(fn) and takes_any_name(fn) and fn.__module__.startswith("brax.")
    if passes_on:
        known = {**parameters(inspect.getmro(fn)[1]), **known}  # type: ignore[arg-type]
    hints: dict[str, Any] = {}
    with contextlib.suppress(Exception):  # annotations may name what cannot be imported
        hints = typing.get_type_hints(fn.__init__ if inspect.isclass(fn) else fn)
    result = {}
    for written, value in given.items():
        name = written if written in known or written.lower() not in known else written.lower()
        if name in known:
            wanted = hints.get(name), known[name].default
            try:
                result[name] = coerce(name, value, *wanted)
            except BadInput:
                if not words or written not in words:
                    raise
                result[name] = coerce(name, words[written], *wanted)
        elif takes_any_name(fn) and not passes_on:
            result[name] = value
        else:
            raise unknown(what, written, known)
    return result


def coerce(name: str, value: Any, hint: Any, default: Any) -> Any:
    if typing.get_origin(hint) is typing.Literal:
        if value not in typing.get_args(hint):
            raise unknown(name, value, typing.get_args(hint))
        return value
    options = typing.get_args(hint) if type(None) in typing.get_args(hint) else (hint,)
    if value is None and (default is None or type(None) in options):
        return None
    kinds = [kind for kind in options if kind is not type(None)]
    kind = kinds[0] if len(kinds) == 1 else None
    if hint is None and type(default) in _WANTED:
        kind = float if type(default) is int and type(value) is float else type(default)
    if kind not in _WANTED:
        takes_code = callable(default) and default is not inspect.Parameter.empty
        if takes_code or name.endswith("_fn") or name in ("environment", "eval_env"):
            raise BadInput(f"{name} takes a Python object. Put it in a jaxmem.Job or a script.")
        return value
    if kind is bool and str(value).lower() in SWITCH:
        return SWITCH[str(value).lower()]
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    if kind is str and type(value) in (int, float):
        return str(value)
    raise BadInput(f"{name} must be {_WANTED[kind]}, not {value!r}.")

"""Apply a case's edits, and a dry run's probe points, as Python compiles its files."""

import ast
import builtins
import contextlib
import gc
import importlib.machinery
import importlib.util
import json
import linecache
import os
import runpy
import sys
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from ...core.paths import shorten
from ...job.case import Edit
from ...protocol import EDITS, PROBED, InputRejected, Note, ValueNoted
from ...source.config_text import is_config
from ...source.edits import NOTE, digest_of, rewritten
from ...source.patches import moved, with_lines
from ...source.probe_points import PROBES, with_probe_points
from ...source.syntax import room_to_recurse
from ..link.channel import channel, leave, send
from ..probing.probes import probes
from . import configs
from .probed import is_the_jobs

_Loader = importlib.machinery.SourceFileLoader


def install(asked: str | None, probed: str | None) -> None:
    """Both are JSON: the edits; and for a dry run, the installed files that get probe points too."""
    edits = [Edit(**fields) for fields in json.loads(asked or "[]")]
    paths, get_code, also = (
        {edit.path for edit in edits},
        _Loader.get_code,
        json.loads(probed or "[]"),
    )

    def is_probed(path: str, module: str) -> bool:
        return bool(probed) and (path in also or is_the_jobs(path, module))

    def edited(source: Any, filename: str, mode: str, module: str = "__main__") -> CodeType:
        own = [edit for edit in edits if edit.path == os.path.realpath(filename)]
        if any(edit.digest not in ("", digest_of(filename)) for edit in own):
            _report_changed(filename)
        for hunks in [edit.value for edit in own if edit.kind == "lines"]:
            source = with_lines(source, hunks)
            linecache.cache[filename] = (0, None, source.splitlines(True), filename)
            own = [replace(edit, line=edit.line and moved(edit.line, hunks)) for edit in own]
        tree = rewritten(ast.parse(source, filename), own) if own else ast.parse(source, filename)
        if is_probed(filename, module):
            with contextlib.suppress(SyntaxError, RecursionError):  # it nests too deeply with them
                return _with_probes(tree, filename)
            probes.unprobed.add(filename)
            tree = rewritten(ast.parse(source, filename), own)
        return compile(tree, filename, mode, 0, True)

    def without_the_cache(loader: Any, name: str) -> Any:
        # Its bytecode is not kept, or the changes would outlive this run.
        if is_probed(loader.path, name) or (paths and os.path.realpath(loader.path) in paths):
            return edited(loader.get_data(loader.path), loader.path, "exec", name)
        return get_code(loader, name)

    def take_the_script(path: str) -> Any:
        is_the_script = (
            probed and os.path.abspath(path) == os.path.abspath(script) and _is_source(path)
        )
        if not (is_the_script or os.path.realpath(path) in paths):
            raise ImportError
        return _Main(path)

    def note_config(own: list[Edit]) -> None:
        for edit in own:
            _note(edit.name, edit.value)

    if in_configs := [edit for edit in edits if is_config(edit.path)]:
        changed = {edit.path for edit in in_configs if edit.digest != digest_of(edit.path)}
        for path in changed:
            _report_changed(path)
        configs.serve([edit for edit in in_configs if edit.path not in changed], note_config)
    script = sys.argv[0]
    setattr(builtins, PROBES, probes)
    setattr(builtins, NOTE, _note)
    _Loader.get_code = without_the_cache  # type: ignore[method-assign, assignment]
    runpy.compile = edited  # type: ignore[attr-defined] # as a spawned process runs its script
    sys.path_hooks.insert(0, take_the_script)


def _is_source(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return os.path.isfile(path) and b"\0" not in file.read(4096)  # not an archive, or bytecode
    return False


def _with_probes(tree: ast.Module, filename: str) -> CodeType:
    with room_to_recurse():
        code = compile(with_probe_points(tree, shorten(filename)), filename, "exec", 0, True)
    probes.files.add(filename)
    return code


def probe_loaded(sources: dict[str, list[str]]) -> None:
    """Give probe points to functions that came pickled, from a script or a notebook's cells."""
    linecache.cache.update({name: (0, None, lines, name) for name, lines in sources.items()})
    edits = json.loads(os.environ.get(EDITS, "[]"))
    hunks = {it["path"]: it["value"] for it in edits if it["kind"] == "lines"}
    functions = [
        it
        for it in gc.get_objects()
        if type(it) is FunctionType and it.__code__.co_filename in sources
    ]
    for name in {it.__code__.co_filename for it in functions} - probes.files:
        own = hunks.get(os.path.realpath(name), [])
        with contextlib.suppress(SyntaxError):
            if own or os.environ.get(PROBED):
                mine = [it for it in functions if it.__code__.co_filename == name]
                _recompile(mine, name, "".join(sources[name]), own)


def _recompile(functions: list[FunctionType], name: str, source: str, hunks: list[Any]) -> None:
    tree, old = ast.parse(text := with_lines(source, hunks)), ast.parse(source)
    bound = {getattr(it, "name", None) or ast.dump(it) for it in old.body}
    added = [it for it in tree.body if isinstance(it, ast.Import | ast.FunctionDef)]
    added = [it for it in added if (getattr(it, "name", None) or ast.dump(it)) not in bound]
    imports = (
        [it for it in old.body if isinstance(it, ast.Import | ast.ImportFrom)] if hunks else []
    )
    needed = compile(ast.Module([*imports, *added], []), name, "exec")
    is_probed = os.environ.get(PROBED)
    found = [_with_probes(ast.parse(text), name) if is_probed else compile(text, name, "exec")]
    for code in found:
        found += [it for it in code.co_consts if isinstance(it, CodeType)]
    for function in functions:
        code = function.__code__
        place = code.co_name, moved(code.co_firstlineno, hunks), code.co_argcount, code.co_freevars
        twins = [
            it
            for it in found
            if (it.co_name, it.co_firstlineno, it.co_argcount, it.co_freevars) == place
        ]
        if len(twins) == 1:
            function.__code__ = twins[0]
            # A pickled function has only the names that it used before the patch.
            exec(needed, names := {"__name__": name})
            function.__globals__.update(names | function.__globals__)


def _report_changed(filename: str) -> None:
    """An edit may now land on another value. Training that has begun is not ended for that."""
    text = f"{os.path.basename(filename)} has changed since jaxmem read it."
    if (task := channel().task) and task.mode != "train":
        send(InputRejected(f"{text} Run the command again."))
        leave(2)
    send(Note(f"{text} The values that --set or --config gave it may not apply."))


_noted: set[str] = set()


def _note(name: str, value: Any) -> Any:
    if name not in _noted:
        _noted.add(name)
        send(ValueNoted(name, value if type(value) in (int, float) else None))
    return value


class _Main:
    """Load the main script through a path hook, so that it can be edited."""

    def __init__(self, path: str) -> None:
        self._path = path

    def find_spec(self, name: str, target: Any = None) -> Any:
        sys.path[0] = os.path.dirname(os.path.realpath(self._path))
        return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]

    def get_code(self, name: str) -> CodeType:
        return compile("__loader__.run(globals())", __file__, "exec")

    def run(self, namespace: dict[str, Any]) -> None:
        loader = _Loader("__main__", self._path)
        namespace.update(__file__=self._path, __spec__=None, __package__=None, __loader__=loader)
        exec(loader.get_code("__main__") or "", namespace)

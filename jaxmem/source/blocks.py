"""What a block of statements could hold in memory, going by its words."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from .syntax import callee, parse, walk

# "copy" is a second reference to arrays that exist, or a checkpoint of them.
Holds = Literal["nothing", "copy", "anything"]

REPORTS = re.compile(
    r"p?print|log|log_(metric|scalar)s?|info|debug|warn(ing)?|error|exception|write|flush|close"
    r"|format|join|add_scalars?|scalar|set_(postfix|description)\w*|_?exit|quit|\w+(Error|Exception)"
    r"|float|int|bool|str|repr|round|min|max|abs|sum|mean|len|item|any|all|exp|sqrt|dict|items|keys"
    r"|values|enumerate|zip|isnan|isinf|isfinite|time|perf_counter|monotonic|block_until_ready"
)
SAVES = re.compile(
    r"\w*(save|dump|checkpoint|ckpt|seriali[sz]e)\w*|open|write_\w+|to_bytes|makedirs|mkdir|Path"
    r"|device_get|(deep)?copy|clone|(as)?array|(tree_)?map|(tree_)?leaves|state|wait_until_finished"
)
_ADDS = ("append", "extend", "add", "insert", "put", "update")
_TO_A_NUMBER = ("float", "int", "item", "len", "round")


@dataclass(frozen=True)
class Side:
    """One way that a branch can go."""

    holds: Holds = "nothing"
    leaves: bool = False  # it ends a loop, a function or the job
    fails: bool = False
    lines: range = range(0)


def side_of(block: Sequence[ast.stmt], is_small: Callable[[str], bool]) -> Side:
    """`is_small` says whether a variable is known to be a number or a few of them."""
    if not block:
        return Side()
    lines, last = range(block[0].lineno, (block[-1].end_lineno or 0) + 1), block[-1]
    if isinstance(last, ast.Raise):
        return Side("nothing", True, True, lines)
    exits = any(isinstance(n, ast.Call) and callee(n).endswith("exit") for n in ast.walk(last))
    leaves = exits or isinstance(last, ast.Break | ast.Continue | ast.Return)
    return Side(holds(block, is_small), leaves, False, lines)


def only_reports(path: str, first_line: int) -> bool:
    """Whether the function that starts there keeps nothing when it returns, and calls only loggers."""
    for node in walk(filter(None, [parse(path)])):
        if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno == first_line:
            body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
            return not any(map(_outlives_the_call, walk(body))) and (
                holds(body, lambda _: False) != "anything"
            )
    return False


def _outlives_the_call(node: ast.AST) -> bool:
    stores = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    saves = isinstance(node, ast.Call) and SAVES.fullmatch(callee(node)) is not None
    return stores or saves or isinstance(node, ast.Global | ast.Nonlocal)


def holds(block: Sequence[ast.AST], is_small: Callable[[str], bool]) -> Holds:
    found: Holds = "nothing"
    for node in walk(block):
        match node:
            case ast.Call(args=args) if callee(node) in _ADDS:
                if not all(_is_number(arg, is_small) for arg in args):
                    return "anything"
            case ast.Call() if REPORTS.fullmatch(callee(node)):
                pass
            case ast.Call() if SAVES.fullmatch(callee(node)):
                found = "copy"
            case ast.Call() | ast.MatMult() | ast.Yield() | ast.AugAssign(value=ast.List()):
                return "anything"
            case ast.Assign(value=value) if not _is_number(value, is_small):
                found = "copy"
    return found


def _is_number(node: ast.AST, is_small: Callable[[str], bool]) -> bool:
    match node:
        case ast.Name(name):
            return is_small(name)
        case ast.Call():
            return callee(node) in _TO_A_NUMBER
        case ast.Tuple(parts) | ast.Dict(values=parts):
            return all(_is_number(part, is_small) for part in parts)
        case ast.BinOp(left, _, right):
            return _is_number(left, is_small) and _is_number(right, is_small)
    return isinstance(node, ast.Constant | ast.JoinedStr)

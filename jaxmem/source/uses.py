"""What a function does with a value that it reads from an array: branches, loops and sizes.

Variables are followed by name, within one function. That is enough for the usual training script;
`docs/estimate.md` says what it misses.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from .blocks import REPORTS, SAVES, Side, side_of
from .syntax import SCOPES, assigned, callee, enclosing, header, mentions, reader, walk

# "truth" is `if x`, "index" is `range(x)`, "count" is `int(x)`; any other reading is a "value".
Reading = Literal["truth", "index", "count", "value"]

_TAKES_DATA = re.compile(r"append|extend|add|update|step|progress\w*|report\w*|record|log_\w+")
_CONVERTS = ("int", "item", "tolist")
_Test = ast.If | ast.While | ast.Assert


@dataclass(frozen=True)
class Branch:
    line: int
    sides: tuple[Side, Side]  # if the value is false, and if it is true
    is_loop: bool = False  # a `while`
    in_loop: bool = False
    ends_loop: bool = False  # it stands in a `while True`


@dataclass
class Uses:
    own: Branch | None = None  # the branch that this very reading decides, and so can steer
    later: list[Branch] = field(default_factory=list)
    size_at: int | None = None  # a line that takes a size from it
    is_returned: bool = False


def uses_of(path: str, line: int, reading: Reading, is_small: Callable[[str], bool]) -> Uses | None:
    """None if the source cannot be read."""
    chain = (enclosing if reading == "truth" else reader)(path, line)
    if len(chain) < 2:
        return None
    scope = next(node for node in reversed(chain[:-1]) if isinstance(node, SCOPES))
    return _Flow(scope, is_small).follow(chain[-1], reading)


class _Flow:
    def __init__(self, scope: ast.AST, is_small: Callable[[str], bool]) -> None:
        self._is_small = is_small
        self._statements = [node for node in ast.walk(scope) if isinstance(node, ast.stmt)]
        loops = [s for s in self._statements if isinstance(s, ast.For | ast.While)]
        self._endless: dict[ast.AST, bool] = {}  # of the innermost loop around each statement
        for loop in loops:
            endless = isinstance(getattr(loop, "test", None), ast.Constant)
            self._endless.update(dict.fromkeys(walk(loop.body), endless))
        blocks = [getattr(node, "body", []) for node in (scope, *self._statements)]
        blocks = [block for block in blocks if isinstance(block, list)]
        self._next = {a: b for block in blocks for a, b in pairwise(block)}
        # The variables that depend on the value; and those of them that are whole numbers.
        self._values: set[str] = set()
        self._counts: set[str] = set()

    def follow(self, source: ast.AST, reading: Reading) -> Uses:
        uses, tests = Uses(is_returned=isinstance(source, ast.Return)), []
        if isinstance(source, _Test):
            negated = set(_negations(source.test, False))
            if reading == "truth" and len(negated) == 1:
                uses.own = self._steered(source, negated.pop())
            else:
                tests.append(source)
        self._values |= assigned(source)
        if reading in ("index", "count") or any(map(_is_int, walk(header(source)))):
            self._counts |= assigned(source)
            is_count = _is_variable if reading == "index" else _is_conversion
            uses.size_at = self._size_line(source, is_count)
        self._spread(tests)
        others = [statement for statement in self._statements if statement is not source]
        tests += [s for s in others if isinstance(s, _Test) and mentions(s.test, self._values)]
        uses.later = [self._branch(test) for test in tests]
        sizes = (self._size_line(statement, self._is_count) for statement in others)
        uses.size_at = uses.size_at or next(filter(None, sizes), None)
        returns = (s.value for s in others if isinstance(s, ast.Return) and s.value)
        uses.is_returned |= any(self._passes_on(value) for value in returns)
        return uses

    def _branch(self, test: _Test) -> Branch:
        if isinstance(test, ast.Assert):
            return Branch(test.lineno, (Side(leaves=True, fails=True), Side()))
        taken, other = (side_of(block, self._is_small) for block in (test.body, test.orelse))
        if taken.leaves and not test.orelse and isinstance(self._next.get(test), ast.Raise):
            other = Side(leaves=True, fails=True)
        is_loop, endless = isinstance(test, ast.While), self._endless.get(test)
        other = replace(other, leaves=True) if is_loop else other
        return Branch(test.lineno, (other, taken), is_loop, endless is not None, bool(endless))

    def _steered(self, test: _Test, negated: bool) -> Branch:
        """A side that moves a flag or a counter towards the loop's end counts as leaving it."""
        branch, sides = self._branch(test), []
        exits = [s for s in self._statements if s is not test and self._is_exit(s)]
        blocks = (test.orelse, test.body) if isinstance(test, ast.If) else ([], [])
        for side, block in zip(branch.sides, blocks, strict=True):
            moved = {name for s in walk(block) if _moves(s) for name in assigned(s)}
            ending = {n for n in moved if any(mentions(header(s)[0], {n}) for s in exits)}
            self._values |= moved - ending
            self._counts |= moved - ending
            sides.append(replace(side, leaves=side.leaves or bool(ending)))
        return replace(branch, sides=(sides[negated], sides[not negated]))

    def _is_exit(self, statement: ast.stmt) -> bool:
        leaves = isinstance(statement, ast.If) and side_of(statement.body, self._is_small).leaves
        return leaves or isinstance(statement, ast.While)

    def _spread(self, tests: list[_Test]) -> None:
        before = None
        while before != (before := (len(self._values), len(self._counts))):
            for statement in self._statements:
                value = getattr(statement, "value", None) if assigned(statement) else None
                if value and self._passes_on(value):
                    self._values |= assigned(statement)
                    if any(map(self._is_count, ast.walk(value))):
                        self._counts |= assigned(statement)
                elif isinstance(statement, ast.If) and (
                    statement in tests or mentions(statement.test, self._values)
                ):
                    moved = {n for s in ast.walk(statement) if _moves(s) for n in assigned(s)}
                    self._values |= moved
                    self._counts |= moved

    def _passes_on(self, value: ast.AST) -> bool:
        """Not through a function of the job's: all its arrays would then seem to depend on it."""
        if isinstance(value, ast.Call) and _may_allocate(value):
            return False
        if _is_variable(value) and ast.unparse(value) in self._values:
            return True
        return any(map(self._passes_on, ast.iter_child_nodes(value)))

    def _is_count(self, node: ast.AST) -> bool:
        if _is_int(node):
            return mentions(node, self._values)
        return _is_variable(node) and ast.unparse(node) in self._counts

    def _size_line(self, statement: ast.AST, is_count: Callable[[ast.AST], bool]) -> int | None:
        for node in walk(header(statement)):
            match node:
                case ast.Call(args=args, keywords=keywords) if _may_allocate(node):
                    operands: list[ast.AST] = [*args, *keywords]
                case ast.Slice() | ast.BinOp(ast.List(), ast.Mult()):
                    operands = [node]
                case _:
                    continue
            if any(map(is_count, walk(operands))):
                return getattr(node, "lineno", None)
        return None


def _negations(test: ast.expr, negated: bool) -> list[bool]:
    """For each operand of `and` and `or`, whether it stands under a `not`."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return _negations(operand, not negated)
        case ast.BoolOp(values=values):
            return [found for value in values for found in _negations(value, negated)]
    return [negated]


def _moves(node: ast.AST) -> bool:
    """`n += 1`, `n = n * 2` and `done = True` do; `n = 0` and `best = params` do not."""
    match node:
        case ast.Assign(value=ast.Constant(value)):
            return bool(value)
        case ast.Assign(value=ast.BinOp() as value):
            return mentions(value, assigned(node))
    return isinstance(node, ast.AugAssign)


def _may_allocate(call: ast.Call) -> bool:
    return not any(known.fullmatch(callee(call)) for known in (REPORTS, SAVES, _TAKES_DATA))


def _is_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript)


def _is_int(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and callee(node) == "int"


def _is_conversion(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and callee(node) in _CONVERTS

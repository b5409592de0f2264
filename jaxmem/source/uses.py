"""What a function does with a value that it reads from an array: branches, loops and sizes.

Variables are followed by name: within a function, into those of the same file that it passes them to,
and through attributes. That is enough for the usual training script;
`docs/estimate.md` says what it misses.
"""

import ast
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from .blocks import REPORTS, SAVES, Side, holds, side_of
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
    return _Flow(chain[0], scope, is_small).follow(chain[-1], reading)


class _Flow:
    def __init__(self, module: ast.AST, scope: ast.AST, is_small: Callable[[str], bool]) -> None:
        self._is_small, self._scope = is_small, scope
        self._statements = _statements_in(scope)
        self._functions = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]
        self._endless: dict[ast.AST, bool] = {}  # of the innermost loop around each statement
        self._rest: dict[ast.AST, list[ast.stmt]] = {}  # what follows each `if` in its block
        for node in ast.walk(module):
            if isinstance(node, ast.For | ast.While):
                endless = isinstance(getattr(node, "test", None), ast.Constant)
                self._endless.update(dict.fromkeys(walk(node.body), endless))
            if isinstance(block := getattr(node, "body", None), list):
                self._rest |= {
                    s: block[n + 1 :] for n, s in enumerate(block) if isinstance(s, ast.If)
                }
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
        self._enter_callees(source, is_source=True)
        self._spread(tests)
        others = [statement for statement in self._statements if statement is not source]
        tests += [s for s in others if isinstance(s, _Test) and mentions(s.test, self._values)]
        uses.later = [self._branch(test) for test in tests]
        for statement in [source] * (uses.own is None) + others:
            uses.later += self._choices(statement, statement is source)
        sizes = (self._size_line(statement, self._is_count) for statement in others)
        uses.size_at = uses.size_at or next(filter(None, sizes), None)
        returns = (
            s.value for s in _statements_in(self._scope) if isinstance(s, ast.Return) and s.value
        )
        uses.is_returned |= any(self._passes_on(value) for value in returns)
        return uses

    def _branch(self, test: _Test) -> Branch:
        if isinstance(test, ast.Assert):
            return Branch(test.lineno, (Side(leaves=True, fails=True), Side()))
        taken, other = (side_of(block, self._is_small) for block in (test.body, test.orelse))
        rest = self._rest.get(test) if taken.leaves and not test.orelse else None
        if rest and isinstance(rest[0], ast.Raise):
            other = Side(leaves=True, fails=True)
        elif rest and not taken.fails and not isinstance(test.body[-1], ast.Break):
            other = replace(side_of(rest, self._is_small), leaves=False, fails=False)
        is_loop, endless = isinstance(test, ast.While), self._endless.get(test)
        other = replace(other, leaves=True) if is_loop else other
        return Branch(test.lineno, (other, taken), is_loop, endless is not None, bool(endless))

    def _choices(self, statement: ast.AST, reads: bool) -> Iterator[Branch]:
        """Branches within an expression: `a if x else b`, `x and f()`, `[a for ... if x]`."""
        for node in () if isinstance(statement, _Test) else walk(header(statement)):
            match node:
                case ast.IfExp(test, a, b):
                    tests, chosen = [test], [a, b]
                case ast.BoolOp(values=[test, *chosen]):
                    tests = [test]
                case ast.ListComp(kept, loops) | ast.GeneratorExp(kept, loops):
                    tests = [test for loop in loops for test in loop.ifs]
                    chosen = [ast.Call(ast.Name("append"), [kept], [])]
                case _:
                    continue
            if any(reads or mentions(test, self._values) for test in tests):
                side = Side(holds(chosen, self._is_small))
                yield Branch(node.lineno, (Side(), side))

    def _enter_callees(self, statement: ast.AST, is_source: bool = False) -> None:
        calls = (node for node in walk(header(statement)) if isinstance(node, ast.Call))
        for call, function in itertools.product(calls, self._functions):
            if callee(call) == function.name and not function.decorator_list:  # as `jit` is
                names = [it.arg for it in function.args.args if it.arg != "self"]
                given = [
                    *zip(names, call.args, strict=False),
                    *((k.arg, k.value) for k in call.keywords),
                ]
                taken = {
                    str(name)
                    for name, value in given
                    if self._passes_on(value) or (is_source and _converts(value))
                }
                self._values |= taken
                self._include(function if taken else None)

    def _include(self, function: ast.AST | None) -> None:
        if function:
            self._statements = list(dict.fromkeys([*self._statements, *_statements_in(function)]))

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
            attributes = {name for name in self._values if name.startswith("self.")}
            for function in self._functions:
                self._include(function if mentions(function, attributes) else None)
            for statement in self._statements:
                self._enter_callees(statement)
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


def _statements_in(scope: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(scope) if isinstance(node, ast.stmt)]


def _converts(value: ast.AST) -> bool:
    names = (callee(node) for node in ast.walk(value) if isinstance(node, ast.Call))
    return any(name in (*_CONVERTS, "float", "device_get", "asarray", "array") for name in names)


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

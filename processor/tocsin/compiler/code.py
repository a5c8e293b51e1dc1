"""Builds Python syntax trees from fixed templates.

A template is always a literal of Tocsin's. What comes from a plan goes into its holes as a constant
or a bound object, so no text of a plan is ever parsed as Python.
"""

import ast
import textwrap
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import Any, LiteralString, cast


class Code:
    """One function being built. In a template, a name in capitals is a hole."""

    def __init__(self) -> None:
        self._globals: dict[str, Any] = {}
        self._numbers = count()

    def local(self, hint: LiteralString = "t") -> ast.Name:
        return ast.Name(f"{hint}{next(self._numbers)}", ast.Load())

    def node(self, value: Any) -> ast.expr:
        if isinstance(value, ast.expr):
            return value
        if all(
            item is None or type(item) in (bool, int, float, str)
            for item in (value if type(value) is tuple else [value])
        ):
            return ast.Constant(value)
        name = self.local("bound")
        self._globals[name.id] = value
        return name

    def tuple(self, items: Sequence[Any]) -> ast.Tuple:
        return ast.Tuple([self.node(item) for item in items], ast.Load())

    def call(self, function: Any, arguments: Sequence[Any]) -> ast.expr:
        return ast.Call(self.node(function), [self.node(argument) for argument in arguments], [])

    def expression(self, template: LiteralString, **holes: Any) -> ast.expr:
        return cast(ast.Expr, self.statements(template, **holes)[0]).value

    def statements(self, template: LiteralString, **holes: Any) -> list[ast.stmt]:
        """A hole that is a statement by itself takes a `Block`."""
        nodes = {name: value if isinstance(value, Block) else self.node(value) for name, value in holes.items()}
        return cast(list[ast.stmt], _fill(_parse(template), nodes))

    def function(self, definition: list[ast.stmt]) -> Callable[..., Any]:
        module = ast.Module(definition, [])
        for node in ast.walk(module):  # ast.fix_missing_locations recurses, and expressions are deep.
            if "lineno" in node._attributes:
                vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
        exec(compile(module, "<plan>", "exec"), self._globals)
        return cast(Callable[..., Any], self._globals[cast(ast.FunctionDef, definition[0]).name])


class Block(list[ast.stmt]):
    """Statements for a hole."""


@cache
def _parse(template: str) -> list[ast.stmt]:
    return ast.parse(textwrap.dedent(template).strip()).body


def _fill(node: Any, holes: dict[str, Any]) -> Any:
    match node:
        case list():
            filled = [_fill(item, holes) for item in node]
            return [inner for item in filled for inner in (item if isinstance(item, Block) else [item])]
        case ast.Expr(value=ast.Name(id=name)) if name.isupper():
            return holes[name] or Block([ast.Pass()])
        case ast.Name(id=name, ctx=context) if name.isupper():
            return _assignable(holes[name]) if isinstance(context, ast.Store) else holes[name]
        case ast.AST():
            return type(node)(**{field: _fill(value, holes) for field, value in ast.iter_fields(node)})
    return node


def _assignable(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Tuple):
        return ast.Tuple([_assignable(item) for item in node.elts], ast.Store())
    return ast.Name(cast(ast.Name, node).id, ast.Store())

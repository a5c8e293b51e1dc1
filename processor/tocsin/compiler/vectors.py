"""Lists of values in compiled code. One is built only if something reads it whole."""

import ast
from dataclasses import dataclass

from tocsin.compiler.code import Code


@dataclass(frozen=True)
class Vector:
    whole: ast.expr

    def at(self, position: int, code: Code) -> ast.expr:
        return code.expression("WHOLE[POSITION]", WHOLE=self.whole, POSITION=position)


@dataclass(frozen=True)
class View(Vector):
    """An `@` window: the stretch of a buffer's `items` that stops at `end`."""

    buffer: ast.expr
    items: ast.expr
    end: ast.expr
    width: int
    step: int
    newest_first: bool

    @staticmethod
    def of(
        buffer: ast.expr, items: ast.expr, end: ast.expr, width: int, step: int, newest_first: bool, code: Code
    ) -> "View":
        stretch = _stretch(items, end, width, code)
        whole = code.expression("STRETCH[::-1]", STRETCH=stretch) if newest_first else stretch
        return View(whole, buffer, items, end, width, step, newest_first)

    def at(self, position: int, code: Code) -> ast.expr:
        back = position + 1 if self.newest_first else self.width - position
        return code.expression("ITEMS[END - BACK]", ITEMS=self.items, END=self.end, BACK=back)

    def in_any_order(self, code: Code) -> ast.expr:
        return _stretch(self.items, self.end, self.width, code)


@dataclass(frozen=True)
class Lazy(Vector):
    """The result of `[_]`. The first to read it fills `local`."""

    local: ast.expr
    factors: tuple[Vector, Vector] | None
    """If it is the product of two others, position by position."""


def _stretch(items: ast.expr, end: ast.expr, width: int, code: Code) -> ast.expr:
    return code.expression("ITEMS[END - WIDTH : END]", ITEMS=items, END=end, WIDTH=width)

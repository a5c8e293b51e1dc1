"""Plans of signals as plain data, with each operator's interval and formula as the language defines them.

A record is a flat list. A place in it has a kind: int, Fraction or float for a sample, KEY or TIME for a label.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from math import ceil, floor

KEY, TIME = "key", "time"
NUMBERS = [int, Fraction, float]
REDUCERS = ["MIN", "MAX", "AVG", "SUMC"]


def widest(*kinds):
    return kinds[0] if len(set(kinds)) == 1 else max(kinds, key=NUMBERS.index)


@dataclass(frozen=True)
class Term:
    """`op` is an operator, a function, an aggregate, or one of: literal, variable, field, each."""

    op: str
    kind: object
    text: str
    operands: tuple = ()
    detail: object = None
    """The literal's value, the variable's name, the field's place, the places of `[_]`, or the window's width."""

    def walk(self):
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @property
    def copies(self):
        return min((len(term.detail) for term in self.walk() if term.op == "each"), default=1)


class Signal:
    @cached_property
    def samples(self):
        return [place for place, kind in enumerate(self.kinds) if kind in NUMBERS]

    @cached_property
    def lineage(self):
        """Parents first."""
        return list(dict.fromkeys([*(s for operand in self.operands for s in operand.lineage), self]))


@dataclass(eq=False)
class Source(Signal):
    name: str
    interval: Fraction
    fields: list
    """The name, declared type, kind and array length of each."""
    is_table: bool = False
    operands: tuple = ()

    @cached_property
    def kinds(self):
        return [kind for _, _, kind, length in self.fields for _ in range(length or 1)]


@dataclass(eq=False)
class Select(Signal):
    name: str
    operands: tuple
    terms: list

    @property
    def interval(self):
        return self.operands[0].interval

    @cached_property
    def kinds(self):
        return [term.kind for term in self.terms for _ in range(term.copies)]

    def reads(self, n):
        widths = [part.detail for term in self.terms for part in term.walk() if part.op in REDUCERS]
        return [(0, m) for m in range(n - max(widths, default=1) + 1, n + 1)]


@dataclass(eq=False)
class Operator(Signal):
    symbol: str
    operands: tuple
    arguments: tuple = ()

    @cached_property
    def interval(self):
        intervals = [operand.interval for operand in self.operands]
        match self.symbol, intervals, self.arguments:
            case "+", _, _:
                return min(intervals)
            case "#", [a, b], _:
                return a * b / (a + b)
            case "&" | "%", [c], [r]:
                return c * r / abs(c - r)
            case "-", _, [r]:
                return r
            case "@", [s], [k, _]:
                return s * k / len(self.operands[0].samples)
        return intervals[0]

    @cached_property
    def kinds(self):
        first = self.operands[0]
        if self.symbol == "+":
            return first.kinds + self.operands[1].kinds
        if self.symbol == "#":
            return list(map(widest, first.kinds, self.operands[1].kinds))
        common = widest(*(first.kinds[place] for place in first.samples))
        if self.symbol == "@":
            return [common] * abs(self.arguments[1])
        return [widest(common, Fraction)] if self.symbol in REDUCERS else first.kinds

    def reads(self, n):
        """Which records of which operands make record n."""
        d, intervals = self.interval, [operand.interval for operand in self.operands]
        match self.symbol, intervals, self.arguments:
            case ">", _, [k]:
                return [(0, n - k)]
            case "+", [a, b], _:
                return [(0, floor(n * d / a)), (1, floor(n * d / b))]
            case "#", [a, b], _:
                z = b / (a + b)
                return [(1, n - floor(n * z)) if floor(n * z) == floor((n + 1) * z) else (0, floor(n * z))]
            case "&", _, [r]:
                return [(0, n + ceil((n + 1) * d / r))]
            case "%", _, [r]:
                return [(0, n + floor(n * d / r))]
            case "-", [c], [r]:
                return [(0, ceil(n * r / c))]
            case "@", _, _:
                return [(0, m) for m in sorted({p // len(self.operands[0].samples) for p in self.framed(n)})]
        return [(0, n)]

    def framed(self, n):
        """The flattened fields of record n of an `@`, in its order."""
        k, w = self.arguments
        oldest_first = range(n * k - abs(w) + 1, n * k + 1)
        return oldest_first if w < 0 else oldest_first[::-1]


@dataclass(frozen=True)
class Rule:
    name: str
    stream: Signal
    condition: Term
    each: bool
    write: tuple | None
    """A variable's name, and its new value."""


@dataclass
class Plan:
    keys: list
    streams: list = field(default_factory=list)
    """The named ones, parents first."""
    variables: dict = field(default_factory=dict)
    rules: list = field(default_factory=list)

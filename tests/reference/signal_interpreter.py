"""One key's signals, worked out slowly from whole inputs. It shares nothing with the compiler."""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import count

from tests.reference import scalars
from tests.reference.signal_model import NUMBERS, REDUCERS, Select, Source, widest

REAL = {"Sqrt": math.sqrt} | {name: getattr(math, name) for name in ("sin", "cos", "tan", "exp", "log", "log2")}
EXACT = {
    "Ceil": math.ceil,
    "Floor": math.floor,
    "trunc": math.trunc,
    "Abs": abs,
    "round": lambda x: math.floor(abs(Fraction(x)) + Fraction(1, 2)) * (-1 if x < 0 else 1),
    "neg": lambda x: -x,
}
OTHERS = {
    "IsZero": lambda x: x == 0,
    "IsNonZero": lambda x: x != 0,
    "Length": len,
    "to_integer": math.trunc,
    "to_float": float,
    "to_double": float,
    "to_string": lambda x: str(x) if isinstance(x, int) else f"{x.numerator}/{x.denominator}",
}
FUNCTIONS = REAL | EXACT | OTHERS


class SignalInterpreter:
    def __init__(self, plan, inputs, until):
        """`inputs` has each source's records. Tables start again and again, up to the instant `until`."""
        self.records = defaultdict(dict)
        """By stream and number."""
        self.slots = {}
        """The instant at which each is computed, likewise."""
        self.firings = defaultdict(list)
        self._inputs = inputs
        self._starts = {}
        self._variables = dict(plan.variables)
        due = defaultdict(list)
        for stream in dict.fromkeys(s for named in plan.streams for s in named.lineage):
            self.slots[stream] = self._schedule(stream, until)
            for n, instant in self.slots[stream].items():
                due[instant].append((stream, n))
        for instant in sorted(due):
            for stream, n in due[instant]:
                self.records[stream][n] = list(map(_as, stream.kinds, self._record(stream, n)))
            writes = [self._judge(rule, n) for rule in plan.rules for s, n in due[instant] if s is rule.stream]
            self._variables |= dict(filter(None, writes))

    def _schedule(self, stream, until):
        if isinstance(stream, Source):
            self._starts[stream] = 0
            length = math.ceil(until / stream.interval) if stream.is_table else len(self._inputs[stream])
            return {n: n * stream.interval for n in range(length)}
        self._starts[stream], slots = self._start(stream), {}
        for n in count(self._starts[stream]):
            needed = [self.slots[stream.operands[side]].get(m) for side, m in stream.reads(n)]
            if any(instant is None for instant in needed):
                break
            slots[n] = max(n * stream.interval, *needed, slots.get(n - 1, 0))
        return slots

    def _start(self, stream):
        """After the last record that needs data from before the start. No operator ever reads further back."""
        start, begun = 0, set()
        for n in count():
            reads = stream.reads(n)
            if any(m < self._starts[stream.operands[side]] for side, m in reads):
                start = n + 1
            else:
                begun |= {side for side, _ in reads}
            if len(begun) == len(stream.operands):
                break
        return start

    def _record(self, stream, n):
        if isinstance(stream, Source):
            return self._inputs[stream][n % len(self._inputs[stream])]
        first = stream.operands[0]
        records = self.records[first]
        if isinstance(stream, Select):
            return [self._value(term, records, n, copy) for term in stream.terms for copy in range(term.copies)]
        if stream.symbol == "@":
            places = [divmod(position, len(first.samples)) for position in stream.framed(n)]
            return [records[m][first.samples[place]] for m, place in places]
        if stream.symbol in REDUCERS:
            return [_reduce(stream.symbol, [records[n][place] for place in first.samples], stream.kinds[0])]
        return [value for side, m in stream.reads(n) for value in self.records[stream.operands[side]][m]]

    def _judge(self, rule, n):
        records, firings = self.records[rule.stream], self.firings[rule.name]
        holds = scalars.truth(self._value(rule.condition, records, n))
        is_open = bool(firings) and firings[-1][1] == "firing"
        if is_open and holds is False:
            firings.append((n, "resolved"))
        if is_open or not holds:
            return None
        firings.append((n, "fired" if rule.each else "firing"))
        return rule.write and (rule.write[0], self._value(rule.write[1], records, n))

    def _value(self, term, records, n, copy=0):
        match term.op:
            case "literal":
                return term.detail
            case "variable":
                return self._variables[term.detail]
            case "field":
                return records[n][term.detail]
            case "each":
                return records[n][term.detail[copy]]
            case op if op in REDUCERS:
                values = [self._value(term.operands[0], records, n - back, copy) for back in range(term.detail)]
                return _as(term.kind, _reduce(op, values, term.kind))
        values = [self._value(operand, records, n, copy) for operand in term.operands]
        try:
            return _as(term.kind, _apply(term, values))
        except (ArithmeticError, ValueError):
            return None


def _apply(term, values):
    match term.op, values:
        case "isnull", [value]:
            return value is None
        case "null2zero", [value]:
            return value or 0
        case "CASE", [condition, then, otherwise]:
            return then if condition else otherwise
        case "AND" | "OR" | "NOT", _:
            return scalars.apply(term.op, *values)
    if None in values:
        return None
    if term.op in FUNCTIONS:
        return FUNCTIONS[term.op](*values)
    kinds = [operand.kind for operand in term.operands]
    if term.op in scalars.COMPARISONS:
        return scalars.COMPARISONS[term.op](*(map(widest(*kinds), values) if Fraction in kinds else values))
    left, right = map(float if term.kind is float else Fraction, values)
    return left**right if term.op == "^" else scalars.ARITHMETIC[term.op](left, right)


def _reduce(name, values, kind):
    present = [Fraction(kind(value)) for value in values if value is not None]
    if not present:
        return None
    try:
        total = kind({"MIN": min, "MAX": max}.get(name, sum)(present))
    except OverflowError:
        return None
    return total / len(present) if name == "AVG" else total


def _as(kind, value):
    """int() truncates toward zero. What doesn't fit is NULL."""
    if value is None or kind not in NUMBERS:
        return value
    value = kind(value)
    parts = value.as_integer_ratio() if kind is Fraction else [value]
    return None if None in map(scalars.fit, parts) else value

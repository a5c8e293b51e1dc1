"""Random plans of signals, and their text."""

from collections import Counter
from fractions import Fraction

from tests.reference.scalars import COMPARISONS
from tests.reference.signal_interpreter import EXACT, REAL
from tests.reference.signal_model import (
    KEY,
    NUMBERS,
    REDUCERS,
    TIME,
    Operator,
    Plan,
    Rule,
    Select,
    Source,
    Term,
    widest,
)

TYPES = {"BYTE": int, "INTEGER": int, "UINT": int, "BIGINT": int, "RATIONAL": Fraction, "FLOAT": float, "DOUBLE": float}
INTERVALS = [Fraction(text) for text in ("1/4", "1/3", "1/2", "1/2", "2/3", "3/4", "1", "1", "3/2")]
RATIOS = [Fraction(text) for text in ("1/2", "2/3", "5/4", "3/2", "5/3", "2", "2", "3")]
WIDE = 65
"""From here on, a window is not added up anew for each record."""
_PRECEDENCE = {"+": 0, "#": 1}
_VARIABLES = {"w": ("BIGINT", 1), "q": ("RATIONAL", Fraction(2)), "f": ("DOUBLE", 0.5)}


class RandomSignals:
    def __init__(self, random):
        self._random = random
        self.plan = Plan(random.choice([[], ["k"], ["k"], ["k", "j"]]))
        self._statements, self._pool, self._tables = [], [], []
        variables = random.sample(sorted(_VARIABLES), random.choice([0, 0, 1, 3]))
        self.plan.variables = {name: _VARIABLES[name][1] for name in variables}
        for name in "abc"[: random.choice([1, 1, 2, 2, 3])]:
            self._pool.append(self._source(name, is_table=False))
        if random.random() < 0.4:
            self._tables.append(self._source("taps", is_table=True))
        for _ in range(random.randint(2, 6)):
            random.choice([self._selection] * 5 + [self._filter, self._wide_reduction])()
        random.shuffle(self._statements)
        for number in range(random.randint(1, 4)):
            self._rule(f"r{number}")
        declared = [f"VAR {name}: {_VARIABLES[name][0]} = {_VARIABLES[name][1]}" for name in variables]
        self.text = "\n".join(declared + self._statements)

    def _source(self, name, is_table):
        random = self._random
        fields = [] if is_table else [(key, "STRING KEY", KEY, None) for key in self.plan.keys]
        types = random.choices(list(TYPES) if random.random() < 0.6 else ["INTEGER"], k=random.choice([1, 1, 2, 3]))
        for letter, type in zip("xyz", types, strict=False):
            length = random.choice([None, None, 1, 3, 4])
            fields.append((name + letter, f"{type}[{length}]" if length else type, TYPES[type], length))
        origin = "FILE 'taps.txt'" if is_table else f"TOPIC '{name}'"
        if not is_table and random.random() < 0.25:
            fields.insert(random.randint(0, len(fields)), ("ts", "TIMESTAMP", TIME, None))
            origin += " TIME ts"
        source = Source(name, random.choice(INTERVALS), fields, is_table)
        declared = ", ".join(f"{field} {type}" for field, type, _, _ in fields)
        self._statements.append(f"DECLARE {declared} STREAM {name}, {source.interval} {origin}")
        self.plan.streams.append(source)
        return source

    def _add(self, parent, make_terms=None):
        name = f"s{len(self.plan.streams)}"
        parts = {name: range(len(parent.kinds))} | _parts(parent)
        terms = make_terms(parts) if make_terms else [_field(parent, name, n, n) for n in parts[name]]
        items = ", ".join(term.text for term in terms) if make_terms else "*"
        self._statements.append(f"SELECT {items} STREAM {name} FROM {self._spell(parent)}")
        self.plan.streams.append(Select(name, (parent,), terms))
        return self.plan.streams[-1]

    def _selection(self):
        parent = self._from(self._random.randint(0, 3))
        stream = self._add(parent, None if self._random.random() < 0.35 else lambda parts: self._terms(parent, parts))
        if not is_rough(stream) and len(stream.kinds) <= 16:
            self._pool.append(stream)

    def _filter(self):
        """A product of a window and coefficients, reduced."""
        random = self._random
        window = self._add(self._frame(random.choice(self._pool), random.randint(2, 5)))
        other = random.choice(self._tables or self._pool)
        if not _drifts(window) and not _drifts(other) and len({other.kinds[p] for p in other.samples}) == 1:
            parent = Operator("+", (window, other))
            product = self._add(
                parent, lambda parts: [_binary("*", *(_each(parent, s.name, parts) for s in (window, other)))]
            )
            self._pool.append(self._add(Operator(random.choice(["SUMC", "SUMC", *REDUCERS]), (product,))))

    def _wide_reduction(self):
        random = self._random
        operand = max(random.choices(self._pool, k=3), key=lambda s: len(s.samples) / s.interval)
        width = random.randint(WIDE, WIDE + 5) if random.random() < 0.6 else random.randint(9, 12)
        window = self._frame(operand, width) if random.random() < 0.6 else Operator("@", (operand,), (1, width))
        self._add(Operator(random.choice(REDUCERS), (window if window.interval > 0.03 else operand,)))

    def _frame(self, operand, width):
        least = max(1, int(len(operand.samples) / operand.interval / 6))
        step = self._random.choice([least, least + 1, len(operand.samples) * least, least + 6])
        return Operator("@", (operand,), (step, width * self._random.choice([1, -1])))

    def _from(self, depth):
        random = self._random
        if not depth:
            return random.choice(self._pool)
        operand, symbol = self._from(depth - 1), random.choice([*">++##&%-@@", random.choice(REDUCERS)])
        if symbol in "+#":
            other = self._from(random.randrange(depth))
            other = random.choice(self._tables) if self._tables and random.random() < 0.3 else other
            if _drifts(operand) or _drifts(other) or min(operand.interval, other.interval) < Fraction(1, 6):
                return operand
            sides = random.sample([operand, other], 2)
            return Operator(symbol, tuple(self._alike(*sides) if symbol == "#" else sides))
        if symbol == "@":
            return self._frame(operand, random.randint(1, 5))
        if symbol == ">":
            return Operator(symbol, (operand,), (random.choice([0, 1, 1, 2, 5]),))
        if symbol == "-":
            return Operator(symbol, (operand,), (operand.interval * random.choice([1, *RATIOS[2:]]),))
        return Operator(symbol, (operand,), (operand.interval * random.choice(RATIOS),) if symbol in "&%" else ())

    def _alike(self, *sides):
        """The sides of `#`, cut down to equally many samples if they differ."""
        if len({tuple(kind in NUMBERS or kind for kind in side.kinds) for side in sides}) == 1:
            return sides
        width = min(len(side.samples) for side in sides)
        return [
            self._add(side, lambda parts, s=side: [_field(s, next(iter(parts)), n, n) for n in s.samples[:width]])
            for side in sides
        ]

    def _spell(self, stream, at_least=0):
        if not isinstance(stream, Operator):
            return stream.name
        if (level := _PRECEDENCE.get(stream.symbol)) is not None:
            left, right = stream.operands
            text = f"{self._spell(left, level)} {stream.symbol} {self._spell(right, level + 1)}"
            return f"({text})" if level < at_least else text
        if stream.symbol in REDUCERS and self._random.random() < 0.5:
            return f"{stream.symbol}({self._spell(stream.operands[0])})"
        operand = self._spell(stream.operands[0], 2)
        if stream.symbol in REDUCERS:
            return f"{operand if operand.isidentifier() else f'({operand})'}.{stream.symbol.lower()}"
        return f"{operand} {stream.symbol} {stream.arguments if stream.symbol == '@' else stream.arguments[0]}"

    def _terms(self, parent, parts):
        random, terms = self._random, []
        for _ in range(random.randint(1, 3)):
            leaves = _leaves(parent, parts)
            if random.random() < 0.3:
                leaves = [_each(parent, name, parts) for name in parts] + _arrays(parent, each=True)
                # Every copy of an expression has one kind here, which keeps the model simple.
                leaves = [t for t in leaves if len({parent.kinds[p] for p in t.detail}) == 1] or _leaves(parent, parts)
            if random.random() < 0.15:
                operand, name, width = random.choice(leaves), random.choice(REDUCERS), random.randint(1, 4)
                kind = widest(operand.kind, Fraction)
                terms.append(Term(name, kind, f"{name}({operand.text} : {width})", (operand,), width))
            else:
                terms.append(self._number(leaves, random.randint(0, 3)))
        return terms

    def _number(self, leaves, depth):
        random = self._random
        if not depth:
            if self.plan.variables and random.random() < 0.25:
                name = random.choice(sorted(self.plan.variables))
                return Term("variable", TYPES[_VARIABLES[name][0]], f"?{name}", detail=name)
            return _literal(random.choice([0, 1, 2, 3, 7, 0.5])) if random.random() < 0.15 else random.choice(leaves)
        operand, other = self._number(leaves, depth - 1), self._number(leaves, random.randrange(depth))
        match random.choice(["arithmetic"] * 5 + ["real", "real", "exact", "exact", "whole", "whole", "other"]):
            case "arithmetic":
                return _binary(random.choice("+-*/"), operand, other)
            case "real":
                return _call(random.choice([*REAL, "to_float", "to_double"]), float, operand)
            case "exact":
                return _call(random.choice([*EXACT, "null2zero"]), operand.kind, operand)
            case "whole":
                name = random.choice(["IsZero", "IsNonZero", "isnull", "to_integer", "Length"])
                if name == "Length":
                    operand = _call("to_string", str, _literal(12) if operand.kind is float else operand)
                return _call(name, int, operand)
        if random.random() < 0.5:
            return _binary("^", operand, _literal(random.randint(0, 3)))
        test = self._condition(leaves, 0)
        text = f"CASE WHEN {test.text} THEN {operand.text} ELSE {other.text} END"
        return Term("CASE", widest(operand.kind, other.kind), text, (test, operand, other))

    def _condition(self, leaves, depth):
        random = self._random
        if depth and random.random() < 0.4:
            left, right = self._condition(leaves, depth - 1), self._condition(leaves, 0)
            return _binary(random.choice(["AND", "OR"]), left, right, bool)
        symbol = random.choice(list(COMPARISONS))
        return _binary(symbol, random.choice(leaves), self._number(leaves, random.randint(0, 1)), bool)

    def _rule(self, name):
        random = self._random
        stream = random.choice(self._pool)
        leaves = _leaves(stream, {stream.name: range(len(stream.kinds))})
        condition, each, write, actions = self._condition(leaves, 1), random.random() < 0.7, None, "ALERT 'log'"
        value = self._number(leaves, random.randint(0, 1))
        for variable in self.plan.variables:
            if TYPES[_VARIABLES[variable][0]] is value.kind:
                write, actions = (variable, value), f"SET ?{variable} = {value.text}, {actions}"
        self.plan.rules.append(Rule(name, stream, condition, each, write))
        self._statements.append(f"RULE {name} ON {stream.name} WHEN {condition.text} {'EACH' * each} DO {actions}")


def is_rough(stream):
    """A window of floats may round in any order, which a later Floor or comparison would blow up."""
    if isinstance(stream, Select):
        return any(part.op in REDUCERS and part.kind is float for term in stream.terms for part in term.walk())
    return len(stream.kinds) >= WIDE and float in stream.kinds


def _drifts(stream):
    """Whether it falls ever further behind, and so can't be joined with another."""
    takers = [s for s in stream.lineage if isinstance(s, Operator) and s.symbol in "&%"]
    return any(s.arguments[0] < s.operands[0].interval for s in takers)


def _names(stream):
    return [name for s in stream.operands for name in _names(s)] if isinstance(stream, Operator) else [stream.name]


def _parts(stream):
    """The places of the FROM record that each operand's name stands for."""
    whole = range(len(stream.kinds))
    if not isinstance(stream, Operator):
        return {stream.name: whole}
    if stream.symbol == "+":
        (left, right), uses = stream.operands, Counter(_names(stream))
        moved = {name: whole[len(left.kinds) :][p.start : p.stop] for name, p in _parts(right).items()}
        return {name: places for name, places in (_parts(left) | moved).items() if uses[name] == 1}
    if stream.symbol in ">-&%":
        return _parts(stream.operands[0])
    return dict.fromkeys(_names(stream), whole) if len(_names(stream)) == 1 else {}


def _leaves(stream, parts):
    fields = [_field(stream, name, n, place) for name, places in parts.items() for n, place in enumerate(places)]
    return [term for term in fields if term.kind in NUMBERS] + _arrays(stream, each=False)


def _arrays(stream, each):
    """Declared arrays, read by their own names."""
    terms, first = [], 0
    for name, _, kind, length in stream.fields if isinstance(stream, Source) else ():
        if length and each:
            terms.append(Term("each", kind, f"{name}[_]", detail=range(first, first + length)))
        elif length:
            terms += [_field(stream, name, n, first + n) for n in range(length)]
        first += length or 1
    return terms


def _field(stream, name, n, place):
    return Term("field", stream.kinds[place], f"{name}[{n}]", detail=place)


def _each(stream, name, parts):
    places = [place for place in parts[name] if place in stream.samples]
    return Term("each", stream.kinds[places[0]], f"{name}[_]", detail=places)


def _literal(value):
    return Term("literal", type(value), str(value), detail=value)


def _call(name, kind, operand):
    return Term(name, kind, f"(-({operand.text}))" if name == "neg" else f"{name}({operand.text})", (operand,))


def _binary(symbol, left, right, kind=None):
    return Term(symbol, kind or widest(left.kind, right.kind), f"({left.text} {symbol} {right.text})", (left, right))

"""Random plans in which rounding can't change what happens.

An expression has a kind, which is its type and what is known of its rounding. QUARTERS are floats
whose sums are exact. A DOUBLE is any float that comes out the same however windows are summed. A
ROUGH float may not, so it only feeds other ROUGH ones, or is compared with a number it won't come near.
"""

from collections import defaultdict
from datetime import timedelta

from tests.reference import model
from tests.reference.model import Apply, Case, Column, Literal, Variable, Window
from tests.reference.random_inputs import START, TEXTS

FIELDS = {
    "device": ("STRING", "STRING"),
    "port": ("INTEGER", "SMALL"),
    "ts": ("TIMESTAMP", "TIMESTAMP"),
    "level": ("DOUBLE", "QUARTERS"),
    "load": ("FLOAT", "ROUGH"),
    "wild": ("DOUBLE", "DOUBLE"),
    "count": ("INTEGER", "SMALL"),
    "big": ("BIGINT", "BIGINT"),
    "ok": ("BOOLEAN", "BOOLEAN"),
    "note": ("STRING", "STRING"),
}
TYPES = {name: type for name, (type, _) in FIELDS.items()}
LITERALS = {
    "SMALL": [0, 1, 2, 3, 5, -1, -4],
    "BIGINT": [0, 2, -1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)],
    "QUARTERS": [0.0, 0.25, 2.5, 6.0, -1.75],
    "DOUBLE": [0.0, 0.1, -2.5, 1e308, 1e-308, 2.0**53],
    "BOOLEAN": [True, False],
    "STRING": TEXTS,
}
NARROWER = {"BIGINT": "SMALL", "DOUBLE": "QUARTERS"}
EXACT = ["SMALL", "BIGINT", "QUARTERS", "DOUBLE", "BOOLEAN", "STRING", "TIMESTAMP"]
NUMBERS = EXACT[:4]
PATTERNS = ["%", "", "a%", "%b", "a_", "%a%b%", "_%_", "a%a", ".*", "%.%", "%\n%", "%ab%ab"]


def random_plan(random):
    return _Builder(random).plan()


def random_operations(random):
    """One SELECT of many shallow operations, in which no outer one hides a wrong result."""
    builder = _Builder(random)
    kinds = [*EXACT, "DOUBLE", *["BOOLEAN"] * 5] * 3
    columns = {f"f{n}": builder.operation(kind, random.choice([0, 0, 1])) for n, kind in enumerate(kinds)}
    source = model.Source("input", TYPES, [], "ts", None)
    return model.Plan(source, builder.lets, selects=[model.Select("s", "input", columns, None, None)])


class _Builder:
    def __init__(self, random):
        self.random = random
        self.pick = random.choice
        self.kinds = {"input": {name: kind for name, (_, kind) in FIELDS.items()}}
        self.parents = {}
        self.lets = {}
        self.variables = {}
        self.windows = defaultdict(list)
        self.stream = "input"
        # A record window or a dump keeps a key for ever, so some plans have neither.
        self.lasting = self.chance(0.7)

    def chance(self, probability):
        return self.random.random() < probability

    def maybe(self, probability, make, *arguments):
        return make(*arguments) if self.chance(probability) else None

    def seconds(self, choices):
        return timedelta(seconds=self.pick(choices))

    def plan(self):
        keys = self.pick([[], ["device"], ["device"], ["device"], ["port"], ["device", "port"]])
        plan = model.Plan(model.Source("input", TYPES, keys, "ts", self.life(0.4 if self.lasting else 0.1)), self.lets)
        for n in range(self.pick([0, 1, 2, 3])):
            kind = self.variables[f"v{n}"] = self.pick(["BIGINT", "BIGINT", "DOUBLE", "STRING", "BOOLEAN"])
            plan.variables[f"v{n}"] = kind, self.pick([None, *LITERALS[kind], *LITERALS[kind][:1] * 5])
        plan.selects = [self.select(f"s{n}", keys) for n in range(self.pick([0, 1, 2, 3, 4]))]
        plan.rules = [self.rule(f"r{n}") for n in range(self.pick([1, 2, 3, 5]))]
        plan.source.reorder = self.maybe(0.2, self.seconds, [1, 5, 10, 60])
        return plan

    def life(self, probability):
        return self.maybe(probability, self.seconds, [3, 10, 30, 120, 600, 1800])

    def select(self, name, keys):
        parent = self.stream = self.parents[name] = self.pick(list(self.kinds))
        kinds = {f"f{n}": self.pick([*EXACT, "ROUGH"]) for n in range(self.pick([1, 2, 4]))}
        columns = {column: self.expression(kind, 3) for column, kind in kinds.items()}
        for column, kind in self.kinds[parent].items():
            # Each stream keeps a field of every kind to build on.
            if column in FIELDS and column not in ("device", "port"):
                kinds[column], columns[column] = kind, Column(column)
        self.kinds[name] = kinds | {key: FIELDS[key][1] for key in keys}
        return model.Select(name, parent, columns, self.maybe(0.45, self.condition), self.life(0.25))

    def rule(self, name):
        stream = self.stream = self.pick(list(self.kinds))
        actions = [model.Alert()] * self.chance(0.55) + [model.System()] * self.chance(0.15)
        actions += [self.dump()] if self.lasting and self.chance(0.5) else []
        actions += [self.assignment(variable) for variable in self.variables if self.chance(0.4)]
        self.random.shuffle(actions)
        until = self.maybe(0.3, self.condition)
        return model.Rule(
            name,
            stream,
            self.condition(),
            self.maybe(0.4, self.seconds, [0.5, 1, 2, 5, 20, 120]),
            until,
            self.pick([None, None, None, "ONCE", None if until else "EACH"]),
            self.maybe(0.3, self.seconds, [1, 3, 10, 60, 900]),
            actions or [model.System()],
            until and self.maybe(0.5, self.seconds, [1, 3, 10, 120]),
        )

    def assignment(self, variable):
        kind = self.variables[variable]
        if kind == "BIGINT" and self.chance(0.5):
            return model.Set(variable, Apply("+", [Variable(variable), Literal(1)]))
        value = self.operand(self.pick(NUMBERS) if kind == "DOUBLE" else kind, 2)
        # Without the cut, a string that is joined to itself doubles with each record.
        return model.Set(variable, Apply("to_string", [value, Literal(12)]) if kind == "STRING" else value)

    def dump(self):
        counts = sorted(self.random.sample([-70, -33, -5, -2, -1, 0, 1, 2, 5, 40], 2))
        times = [timedelta(seconds=s) for s in sorted(self.random.sample([-900, -20, -3, -1, 0, 0.5, 2, 10, 700], 2))]
        mixed = [[-abs(counts[0]), abs(times[1]) + timedelta(seconds=1)], [-abs(times[0]), abs(counts[1]) + 1]]
        lineage = [self.stream]
        while lineage[-1] in self.parents:
            lineage.append(self.parents[lineage[-1]])
        start, end = self.pick([counts, counts, times, times, *mixed])
        return model.Dump(start, end, self.maybe(0.4, self.pick, lineage), self.maybe(0.5, self.pick, [1, 2, 3]))

    def condition(self):
        if self.chance(0.15):  # An emptied window changes these.
            count = Window("COUNT", None, self.seconds([2, 5, 10, 60]))
            return Apply(self.pick(">>><"), [count, Literal(self.pick([1, 2]))])
        if self.chance(0.5):  # Most random conditions hardly ever change, and these do.
            return Apply(self.pick("<>"), [self.expression("QUARTERS", self.pick([0, 1])), Literal(self.pick([1, 4]))])
        return self.expression(self.pick(["BOOLEAN"] * 4 + NUMBERS), 3)

    def literal(self, kind):
        value = self.pick(LITERALS[kind])
        if self.chance(0.85) or value == -(2**63):  # Negating a LET of that is refused, and not NULL.
            return Literal(value)
        self.lets[name := f"c{len(self.lets)}"] = value
        return Literal(value, name)

    def operand(self, kind, depth):
        """For places where a written NULL has a type to take."""
        return Literal(None) if self.chance(0.08) else self.expression(kind, depth)

    def expression(self, kind, depth):
        if kind in NARROWER and self.chance(0.3):
            kind = NARROWER[kind]
        if depth <= 0 or self.chance(0.15):
            return self.leaf(kind)
        if self.chance(0.35) or kind == "ROUGH":
            earlier = self.windows[self.stream, kind]  # The compiler shares equal windows.
            if not earlier or self.chance(0.8):
                earlier.append(self.window(kind, depth - 1))
                return earlier[-1]
            return self.pick(earlier)
        return self.case(kind, depth - 1) if self.chance(0.12) else self.operation(kind, depth - 1)

    def leaf(self, kind):
        variables = [name for name, its in self.variables.items() if its == kind]
        if variables and self.chance(0.4):
            return Variable(self.pick(variables))
        if kind in LITERALS and self.chance(0.2):
            return self.literal(kind)
        names = [name for name, its in self.kinds[self.stream].items() if its == kind]
        return Column(self.pick(names), self.stream if self.chance(0.1) else None)

    def window(self, kind, depth):
        records = self.pick([1, 2, 2, 3, 3, 5, 8, 20, 47, 48, 49, 130])
        timed = not self.lasting or self.chance(0.5)
        width = self.seconds([0.5, 1, 2, 5, 10, 60, 300, 3600]) if timed else records

        def over(names, kinds, **more):
            return Window(self.pick(names), self.expression(self.pick(kinds), depth), width, **more)

        choices = {
            "SMALL": [
                lambda: over(["COUNT"], EXACT, distinct=self.chance(0.5)),
                lambda: Window("COUNT", None, width),
            ],
            "BIGINT": [lambda: over(["SUM", "SUMC", "INCREASE"], ["BIGINT"])],
            "QUARTERS": [lambda: Window(self.pick(["SUM", "SUM", "INCREASE"]), Column("level"), width, floats=True)],
            "DOUBLE": [
                lambda: over(["AVG"], ["QUARTERS", "QUARTERS", "BIGINT"]),
                lambda: over(["SUM", "INCREASE"], ["QUARTERS"], floats=True),
                lambda: over(["QUANTILE"], ["QUARTERS", "SMALL"], share=self.pick([0, 0.25, 0.5, 1])),
            ],
            "ROUGH": [
                lambda: over(["SUM", "AVG"], ["ROUGH"], floats=True),
                lambda: over(["STDDEV", "RATE"], ["QUARTERS", "SMALL"]),
                lambda: Window(self.pick(["STDDEV", "RATE", "INCREASE"]), Column("load"), width, floats=True),
                lambda: over(["QUANTILE"], ["QUARTERS"], share=self.pick([0.1, 0.9, 0.99])),
            ],
        }.get(kind, [])
        if choices and self.chance(0.75):
            return self.pick(choices)()
        return over(["MIN", "MAX", "FIRST", "LAST", *["LAG"] * 2 * (not timed)], [kind])

    def case(self, kind, depth):
        compared = self.maybe(0.3, self.pick, ["SMALL", "STRING"])
        others = "BIGINT" if kind == "DOUBLE" and self.chance(0.3) else kind
        results = [self.expression(kind, depth), *(self.operand(others, depth) for _ in range(self.pick([0, 1, 2])))]
        branches = [(self.expression(compared or self.pick(["BOOLEAN", "SMALL"]), depth), r) for r in results]
        subject = compared and self.expression(compared, depth)
        return Case(subject, branches, self.maybe(0.7, self.operand, others, depth), kind in ("DOUBLE", "QUARTERS"))

    def operation(self, kind, depth):
        def of(symbols, *kinds):
            return lambda: Apply(self.pick(symbols), [self.expression(kind, depth) for kind in kinds])

        def then(symbol, kind, values):
            return lambda: Apply(symbol, [self.expression(kind, depth), Literal(self.pick(values))])

        number, anything = self.pick(NUMBERS), self.pick(EXACT)
        choices = {
            "SMALL": [of("+-", "SMALL", "SMALL"), of("+-", "SMALL"), of(["to_integer"], "BOOLEAN")],
            "BIGINT": [
                of("+-*", "BIGINT", "BIGINT"),
                of("-", "BIGINT"),
                then("^", "BIGINT", [0, 1, 2, 3, 63, 65]),
                of(["to_integer"], anything),
            ],
            "QUARTERS": [of("+-", "QUARTERS", "QUARTERS"), of("+-", "SMALL", "QUARTERS"), of(["to_double"], "SMALL")],
            "DOUBLE": [
                of("+-*", "DOUBLE", number),
                of("+-*", number, "DOUBLE"),
                lambda: Apply("^", [self.expression(number, depth), Column(self.pick(["wild", "level"]))]),
                lambda: Apply("^", [self.expression("DOUBLE", depth), Column(self.pick(["count", "big"]))]),
                of("/", number, self.pick(NUMBERS)),
                of("-", "DOUBLE"),
                then("^", number, [-1, -2, 0.5]),
                lambda: Apply("^", [self.expression("BIGINT", depth), Column("count")]),
                of("-", "TIMESTAMP", "TIMESTAMP"),
                of(["to_float", "to_double"], anything),
            ],
            "STRING": [of("+", "STRING", "STRING"), of(["to_string"], anything), then("to_string", anything, [1, 4])],
            "TIMESTAMP": [of("+-", "TIMESTAMP", self.pick(NUMBERS[:3])), of("+", "SMALL", "TIMESTAMP")],
            "BOOLEAN": [
                *[lambda: self.comparison(anything, depth)] * 3,
                of(["AND", "OR"], "BOOLEAN", self.pick(["BOOLEAN", number])),
                lambda: Apply(self.pick(["AND", "OR"]), [self.operand("BOOLEAN", depth) for _ in range(2)]),
                of(["NOT"], self.pick(["BOOLEAN", number])),
                of(["IS NULL", "IS NOT NULL"], anything),
                of(["LIKE", "NOT LIKE"], "STRING", "STRING"),
                then(self.pick(["LIKE", "NOT LIKE"]), "STRING", PATTERNS),
                then(self.pick("<>"), "ROUGH", [1.234567891, 41.23456789]),
                then(self.pick("<>"), "TIMESTAMP", [START + timedelta(seconds=40)]),
            ],
        }
        return self.pick(choices[kind])()

    def comparison(self, kind, depth):
        symbol = self.pick(["=", "!=", "<>", "<", "<=", ">", ">=", "IN", "NOT IN", "BETWEEN", "NOT BETWEEN"])
        count = 2 if "BETWEEN" in symbol else self.pick([1, 3]) if "IN" in symbol else 1
        other = self.pick(NUMBERS) if kind in NUMBERS else kind
        written = other in LITERALS and self.chance(0.5)
        rest = [
            self.literal(other) if written and self.chance(0.8) else self.operand(other, depth) for _ in range(count)
        ]
        rest += [Literal(None)] * ("IN" in symbol and self.chance(0.3))
        return Apply(symbol, [self.expression(kind, depth), *rest])

"""Random plans that call the everyday functions, and that give LIKE an ESCAPE."""

from tests.reference.model import Apply, Column, Literal, Select
from tests.reference.random_plans import EXACT, NUMBERS, _Builder

ESCAPED = ["%!%%", "é!%!_", "%!_", "a!b", "!!%", "_!%_", "É!%_", "%", "!a%!b"]
FORMATS = ["%F %T", "%d.%m.%y %I:%M %p", "%a %e %b, %j", "%A %B %Y %z", "%S.%f%%"]


def random_plan_with_functions(random):
    """Its last SELECT has shallow calls, in which no outer one hides a wrong result."""
    builder = _FunctionBuilder(random)
    plan = builder.plan()
    builder.stream = "input"
    calls = [call() for kind in (*EXACT, "ROUGH") for call in builder.calls(kind, 0)]
    plan.selects.append(Select("calls", "input", {f"f{n}": call for n, call in enumerate(calls)}, None, None))
    return plan


class _FunctionBuilder(_Builder):
    def operation(self, kind, depth):
        return self.pick(self.calls(kind, depth))() if self.chance(0.6) else super().operation(kind, depth)

    def calls(self, kind, depth):
        def call(name, *operands):
            """An operand is a kind, a list of literals to choose from, or an expression."""

            def made(operand):
                if isinstance(operand, list):
                    return Literal(self.pick(operand))
                return self.expression(operand, depth) if isinstance(operand, str) else operand

            return lambda: Apply(name, list(map(made, operands)))

        if kind in NUMBERS:
            digits = [0, 1, 2, 17, -1, -18] if kind in ("BIGINT", "DOUBLE") else [0, -1]
            calls = [call("round", kind), call("round", kind, digits), call("mod", kind, kind)]
            of_small = [call("sign", self.pick(NUMBERS)), call("count_substrings", "STRING", ["a", "ab", "aba", "xx"])]
            return calls + of_small * (kind == "SMALL")
        some = [self.pick(EXACT) for _ in range(3)]
        return {
            "ROUGH": [call("ln", self.pick(NUMBERS)), call("log10", self.pick(NUMBERS))],
            "STRING": [
                call("concat", *some),
                call("concat_ws", "STRING", *some),
                call("strftime", Column("ts"), FORMATS),
                call("strftime", Column("ts"), FORMATS, ["Europe/Paris", "Asia/Kathmandu", "America/St_Johns"]),
            ],
            "TIMESTAMP": [call("to_timestamp", self.pick(NUMBERS[:3]), ["s"]), call("to_timestamp", "SMALL", ["ms"])],
            "BOOLEAN": [
                *(call(symbol, "STRING", ESCAPED, ["!"]) for symbol in ("LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE")),
                call("LIKE", "STRING", Column("note"), ["a", "%", "_"]),
            ],
        }[kind]

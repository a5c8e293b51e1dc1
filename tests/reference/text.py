"""A model plan as text, with no more parentheses than it needs, so that precedence is tested too."""

from datetime import datetime, timedelta

from tests.reference.functions import FUNCTIONS
from tests.reference.model import Alert, Apply, Case, Column, Dump, Literal, Set, System, Variable, Window

OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, PRIMARY = range(9)
LEFT_TO_RIGHT = {"OR": OR, "AND": AND, "+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "%": PRODUCT}
UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1), "s": timedelta(seconds=1)}


def render(plan):
    """The streams come last and children first, since the order of statements is free."""
    lines = [f"LET {name} = {literal(value)}" for name, value in plan.lets.items()]
    lines += [f"VAR {name}: {type} = {literal(value)}" for name, (type, value) in plan.variables.items()]
    lines += map(_rule, plan.rules)
    lines += map(_select, reversed(plan.selects))
    return "\n".join([*lines, _source(plan.source)])


def literal(value):
    match value:
        case None | bool():
            return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
        case str():
            return "'" + value.replace("'", "''") + "'"
        case tuple():
            return f"({', '.join(map(literal, value))})"
        case datetime():
            return f"'{value.isoformat()}'"
        case timedelta():
            whole = (f"{value // length}{unit}" for unit, length in UNITS.items() if not value % length)
            return next(whole, f"{value // timedelta(milliseconds=1)}ms")
    return repr(value)


def expression(node, least=OR):
    text, level = _spell(node)
    return text if level >= least else f"({text})"


def _spell(node):
    match node:
        case Literal(value, None):
            return literal(value), SIGN if literal(value).startswith("-") else PRIMARY
        case Literal(_, name) | Variable(name):
            return f"?{name}", PRIMARY
        case Column(name, stream):
            return f"{stream}.{name}" if stream else name, PRIMARY
        case Window(aggregate, operand, width, distinct, share):
            inside = "DISTINCT " * distinct + (expression(operand) if operand else "*") + _clause(",", share)
            return f"{aggregate}({inside} : {literal(width)})", PRIMARY
        case Case(subject, branches, otherwise):
            body = "".join(f" WHEN {expression(test)} THEN {expression(result)}" for test, result in branches)
            return f"CASE{_clause('', subject, expression)}{body}{_clause('ELSE', otherwise, expression)} END", PRIMARY
        case Apply(symbol, _) if symbol.startswith("AS "):
            return symbol.removeprefix("AS "), PRIMARY
        case Apply(symbol, [value, *_]) if symbol.startswith("IN ?"):
            return f"{expression(value, SUM)} {symbol}", COMPARISON
        case Apply("NOT", [operand]):
            return f"NOT {expression(operand, NOT)}", NOT
        case Apply("-" | "+" as sign, [operand]):
            return f"{sign} {expression(operand, SIGN)}", SIGN
        case Apply("^", [base, exponent]):
            return f"{expression(base, PRIMARY)} ^ {expression(exponent, SIGN)}", POWER
        case Apply(symbol, [left, right]) if symbol in LEFT_TO_RIGHT:
            level = LEFT_TO_RIGHT[symbol]
            return f"{expression(left, level)} {symbol} {expression(right, level + 1)}", level
        case Apply(name, operands) if name in FUNCTIONS or name.startswith("concat"):
            return f"{name}({', '.join(map(expression, operands))})", PRIMARY
        case Apply(symbol, [value, pattern, escape]) if symbol.endswith("LIKE"):
            return f"{expression(Apply(symbol, [value, pattern]))} ESCAPE {expression(escape)}", COMPARISON
        case Apply(name, operands) if name.startswith("to_"):
            return f"{name}({' : '.join(map(expression, operands))})", PRIMARY
        case Apply("IN" | "NOT IN" as symbol, [value, *choices]):
            return f"{expression(value, SUM)} {symbol} ({', '.join(map(expression, choices))})", COMPARISON
        case Apply(symbol, [value, *others]):
            rest = " AND ".join(expression(other, SUM) for other in others)
            return f"{expression(value, SUM)} {symbol} {rest}".strip(), COMPARISON
    raise TypeError(node)


def _clause(keyword, argument, spell=literal):
    return "" if argument is None else f" {keyword} {spell(argument)}"


def _source(source):
    fields = ", ".join(f"{name} {type}{' KEY' * (name in source.keys)}" for name, type in source.fields.items())
    clauses = _clause("REORDER", source.reorder) + _clause("FORGET AFTER", source.forget_after)
    return f"DECLARE {fields} STREAM {source.name} TOPIC 'input' TIME {source.time}{clauses}"


def _select(select):
    columns = ", ".join(f"{expression(value)} AS {name}" for name, value in select.columns.items())
    clauses = _clause("WHERE", select.where, expression) + _clause("FORGET AFTER", select.forget_after)
    return f"SELECT {columns} STREAM {select.name} FROM {select.parent}{clauses}"


def _rule(rule):
    return (
        f"RULE {rule.name} ON {rule.stream} WHEN {expression(rule.condition)}"
        + _clause("FOR", rule.hold)
        + _clause("UNTIL", rule.until, expression)
        + _clause("FOR", rule.until_hold)
        + _clause("", rule.mode, str)
        + _clause("THROTTLE", rule.throttle)
        + f" DO {', '.join(map(_action, rule.actions))}"
    )


def _action(action):
    match action:
        case Set(variable, value):
            return f"SET ?{variable} = {expression(value)}"
        case Alert():
            return "ALERT 'log'"
        case System():
            return "SYSTEM 'true'"
        case Dump(start, end, of, retention):
            return f"DUMP {literal(start)} TO {literal(end)}{_clause('OF', of, str)}{_clause('RETENTION', retention)}"
    raise TypeError(action)

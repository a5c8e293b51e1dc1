"""This module spells checked expressions and rules as people read them."""

from typing import Any

from tocsin.language.check.operators import Written
from tocsin.language.model.expressions import (
    HAS_ITEM,
    HAS_KEY,
    KEY,
    LIST_ITEM,
    MAP_ITEM,
    WIDEN_LIST,
    AmongListed,
    Arguments,
    Constant,
    Element,
    Expression,
    FieldValue,
    FunctionCall,
    Op,
    Operation,
    Total,
    VariableValue,
    Window,
)
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import LiveGroups, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Stream
from tocsin.plugin import Field, Type, format_duration, show, to_json

COMPARISONS = {Op.EQUAL: "=", Op.UNEQUAL: "!=", Op.LESS: "<", Op.AT_MOST: "<=", Op.GREATER: ">", Op.AT_LEAST: ">="}
_TEST, _SIGN, _ATOM = 4, 7, 9
_INFIX = {
    Op.OR: ("OR", 1),
    Op.AND: ("AND", 2),
    **{op: (symbol, _TEST) for op, symbol in COMPARISONS.items()},
    **dict.fromkeys((Op.ADD, Op.JOIN, Op.ADD_SECONDS), ("+", 5)),
    **dict.fromkeys((Op.SUBTRACT, Op.SECONDS_BETWEEN), ("-", 5)),
    Op.MULTIPLY: ("*", 6),
    Op.DIVIDE: ("/", 6),
    Op.REMAINDER: ("%", 6),
    Op.POWER: ("^", 8),
}
_UNWRITTEN = (Op.TO_FLOAT, Op.TO_RATIONAL, Op.NOT_ZERO)


def bare(expression: Expression) -> Expression:
    """Returns the expression without the conversions that the checker has put around it."""
    while (isinstance(expression, Operation) and expression.op in _UNWRITTEN) or (
        isinstance(expression, FunctionCall) and expression.name in (Type.DECIMAL.name, WIDEN_LIST)
    ):
        expression = expression.operands[0]
    return expression


class Wording:
    """This spells what is computed under the key of one stream. Call it with an expression."""

    def __init__(self, plan: Plan, stream: Stream) -> None:
        self._streams = {name: each for stage in plan.stages for name, each in stage.streams.items()}
        self._keys = {value.position: name for name, value in stream.keys.items()}
        self._lets = {value: name for name, value in plan.scope.lets.items() if isinstance(value, Constant)}
        groups = [each for each in self._streams.values() if isinstance(each, TumblingWindows | Sessions | LiveGroups)]
        self._totals = {total.fingerprint: total for group in groups for total in group.totals}

    def rule(self, rule: Rule) -> str:
        until_hold = f" FOR {format_duration(rule.until_hold)}" if rule.until_hold else ""
        clauses = {
            "WHEN": self(rule.condition),
            "FOR": rule.hold and format_duration(rule.hold),
            "UNTIL": rule.until and self(rule.until) + until_hold,
            "THROTTLE": rule.throttle and format_duration(rule.throttle),
        }
        return " ".join(f"{keyword} {text}" for keyword, text in clauses.items() if text)

    def __call__(self, expression: Expression, least: int = 0) -> str:
        """Returns the expression's text, in parentheses if it binds less tightly than `least`."""
        text, binding = self._spell(bare(expression))
        return f"({text})" if binding < least else text

    def _spell(self, node: Expression) -> tuple[str, int]:
        operands = node.operands
        match node:
            case Expression(alias=str(alias)):
                return alias, _ATOM
            case Constant():
                return f"?{self._lets[node]}" if node in self._lets else literal(node), _ATOM
            case VariableValue():
                return f"?{node.name}", _ATOM
            case FieldValue():
                return self._field(node, None), _ATOM
            case Element(operands=[FieldValue() as values], position=int(position)):
                return self._field(values, position), _ATOM
            case FunctionCall(name=name) if name in (LIST_ITEM, MAP_ITEM):
                return f"{self(operands[0], _ATOM)}[{self(operands[1])}]", _ATOM
            case FunctionCall(name=name) if name in (HAS_ITEM, HAS_KEY):
                return f"{self(operands[1], _TEST + 1)} IN {self(operands[0])}", _TEST
            case Window() | Total():
                return self._aggregate(node), _ATOM
            case Operation(op=op) if op in _INFIX:
                symbol, binding = _INFIX[op]
                first = self(operands[0], binding + (binding == _TEST or op is Op.POWER))
                return f" {symbol} ".join([first, *(self(operand, binding + 1) for operand in operands[1:])]), binding
            case Operation(op=Op.NOT):
                return f"NOT {self(operands[0], _TEST + 1)}", 3
            case Operation(op=Op.NEGATE):
                return f"-{self(operands[0], _SIGN + 1)}", _SIGN
            case Operation(op=Op.IS_NULL):
                return f"{self(operands[0], _TEST + 1)} IS NULL", _TEST
            case Operation(op=Op.LIKE | Op.ILIKE as op):
                text, *rest = (self(operand, _TEST + 1) for operand in operands)
                return f"{text} {op.name} {' ESCAPE '.join(rest)}", _TEST
            case AmongListed():
                return f"{self(operands[0], _TEST + 1)} IN {self(operands[1])}", _TEST
            case Operation(op=Op.AMONG):
                return f"{self(operands[0], _TEST + 1)} IN ({', '.join(map(self, operands[1:]))})", _TEST
            case Operation(op=Op.CASE):
                pairs = zip(operands[:-1:2], operands[1::2], strict=True)
                branches = " ".join(f"WHEN {self(test)} THEN {self(result)}" for test, result in pairs)
                return f"CASE {branches} ELSE {self(operands[-1])} END", _ATOM
        return f"{getattr(node, 'name', '').lower()}({', '.join(map(self, operands))})", _ATOM

    def _field(self, value: FieldValue, position: int | None) -> str:
        if value.stream == KEY:
            return self._keys.get(value.position, "the key")
        column = self._streams[value.stream].columns[value.position]
        if position is not None and column.first is not None:
            return column.fields[position].name
        name = self._aggregate(self._totals[column.name]) if column.name in self._totals else column.name or "_"
        return name if position is None else f"{name}[{position}]"

    def _aggregate(self, node: Window | Total) -> str:
        (distinct, *settings), operand, filter = node.settings, node.operands[0], ""
        if node.filtered:
            condition, operand, _ = operand.operands
            filter = f" FILTER (WHERE {self(condition)})"
        texts = list(map(str, settings))
        if isinstance(operand, Arguments):
            for position, value in sorted(zip(operand.positions, map(self, operand.operands), strict=True)):
                texts.insert(position, value)
        else:
            texts.insert(0, "*" if isinstance(operand, Constant) and operand.value is True else self(operand))
        if isinstance(node, Window) and node.is_function:
            return f"{node.name.lower()}({', '.join(texts)}){filter}"
        width = f" : {node.extent}" if isinstance(node, Window) else ""
        return f"{node.name}({'DISTINCT ' * distinct}{', '.join(texts)}{width}){filter}"


def literal(constant: Constant) -> str:
    if isinstance(constant, Written):
        return str(constant.digits)
    value = as_json(constant.value, constant.type)
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else show(value).removesuffix(".0")


def as_json(value: Any, type: Type) -> Any:
    return to_json([Field("", type)], [value])[""]

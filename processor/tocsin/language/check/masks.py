"""This module limits what may be done with masked values outside a plan.

Whoever writes a plan decides what is masked. Stored rules, queries and silences may come from anyone who has the
console, so they get neither the values nor a way to work them out.
"""

from collections.abc import Iterable

from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import (
    HAS_ITEM,
    HAS_KEY,
    LIST_ITEM,
    MAP_ITEM,
    WIDEN_LIST,
    Constant,
    Expression,
    FunctionCall,
    Listed,
    Op,
    Operation,
    Window,
    nodes_in,
)
from tocsin.language.model.masks import is_pseudonym
from tocsin.language.model.rules import Rule
from tocsin.plugin import Type

_EQUALITIES = (Op.EQUAL, Op.UNEQUAL, Op.AMONG)
_TELL_NO_MORE = (*_EQUALITIES, Op.IS_NULL, Op.NOT, Op.AND, Op.OR, Op.NOT_ZERO, Op.CASE, Op.TO_FLOAT, Op.TO_RATIONAL)
_SEARCHES = (HAS_ITEM, HAS_KEY, MAP_ITEM)
"""These compare a value with the items of a list, or the keys of a map."""
_PASSING_ON = ("COUNT", "FIRST", "LAST", "LAG")


def refuse_probing(rule: Rule, scope: Scope, place: Place) -> None:
    """Refuses a stored rule that does more with a masked value than count it or test it for equality.

    A few dozen tries with < or LIKE would find any value.
    """
    for node in nodes_in(rule.expressions, Expression):
        if any(operand.masked for operand in node.operands) and not _tells_no_more(node):
            hint = "work the rest out in a SELECT of the plan, and let the rule read that field"
            message = "a stored rule can only count a masked value, or test it with =, !=, IN or IS NULL"
            raise Mistake(place, message, hint)
    for name in sorted(masked_targets([rule]) - scope.masked_variables):
        hint = "a variable is masked only if a rule of the plan sets it to a masked value"
        raise Mistake(place, f"?{name} would show a masked value", hint)


def masked_targets(rules: Iterable[Rule]) -> frozenset[str]:
    """Returns the variables that these rules may set to a masked value."""
    steps = (step for rule in rules for step in rule.steps if any(e.masked for e in step.expressions.values()))
    return frozenset(name for step in steps for name in step.variables)


def refuse_real_values(expression: Expression, place: Place) -> None:
    """Refuses a query or a silence that compares a masked field with a real value.

    They see only pseudonyms, so a real value would quietly match nothing.
    """
    for node in expression.walk():
        is_search = isinstance(node, FunctionCall) and node.name in _SEARCHES
        is_equality = isinstance(node, Operation) and node.op in _EQUALITIES
        if (is_search or is_equality) and any(o.masked for o in node.operands):
            texts = [o.value for o in node.operands if isinstance(o, Constant) and isinstance(o.value, str)]
            texts += [v for o in node.operands if isinstance(o, Listed) for v in o.choices if isinstance(v, str)]
            if not all(map(is_pseudonym, texts)):
                hint = "give the pseudonym that its alerts show, which starts with masked-"
                raise Mistake(place, "a masked field can't be compared with a real value here", hint)


def _tells_no_more(node: Expression) -> bool:
    match node:
        case Operation():
            return node.op in _TELL_NO_MORE
        case Window():
            return node.name in _PASSING_ON
        case FunctionCall() if node.name == LIST_ITEM:  # Whether a list reaches a position says how large that is.
            return not node.operands[1].masked
        case FunctionCall():
            return node.name in (*_SEARCHES, Type.DECIMAL.name, WIDEN_LIST)  # The last two are the checker's own.
    return True

"""This module reads Riemann's query language, as in `tagged "web" and not state = "ok"`."""

from lark import ParseTree, Token, Tree

from tocsin.language.model.expressions import Expression
from tocsin.server.riemann import conditions
from tocsin.server.riemann.conditions import Conditions, Value, literal, negated, text_of

_GRAMMAR = r"""
    start: any
    ?any: all ("or" all)*
    ?all: factor ("and" factor)*
    ?factor: "not" factor -> negation
        | "(" any ")"
        | "tagged" STRING -> tagged
        | _value COMPARISON _value -> comparison
        | _value MATCH STRING -> match
        | _value -> value
    _value: NAME | STRING | NUMBER

    MATCH.2: "=~" | "~="
    COMPARISON: "=" | "!=" | "<=" | ">=" | "<" | ">"
    NUMBER.2: /-?([0-9]+((\.[0-9]+)?[eE][-+]?[0-9]+|\.[0-9]+|[lLnN])?|Infinity)(?![^\s,()=!<>~"])/
    NAME: /[^\s,()=!<>~"'`^#@:\/%\[\]{}0-9][^\s,()=!<>~"'`^#@\/%\[\]{}]*/
    STRING: /"([^"\\]|\\.)*"/s
    %ignore /[\s,]+/
"""
_WORDS: dict[str, Value] = {"true": conditions.TRUE, "false": conditions.FALSE, "nil": None, "null": None, "NaN": None}


def check_riemann_query(text: str, build: Conditions) -> Expression:
    """Returns the query's condition. Raises UsageError."""

    def value(token: Token) -> Value:
        if token.type == "NAME":
            return _WORDS[token] if token in _WORDS else build.field([str(token)])
        return literal(text_of(token) if token.type == "STRING" else conditions.number_of(token))

    def condition(node: ParseTree, depth: int) -> Expression:
        conditions.check_depth(depth)
        parts = [condition(child, depth + 1) for child in node.children if isinstance(child, Tree)]
        match node.data, [child for child in node.children if isinstance(child, Token)]:
            case "any", _:
                return conditions.any_of(parts)
            case "negation", _:
                return negated(parts[0])
            case "tagged", [tag]:
                return build.contains(build.field(["tags"]), value(tag))
            case "comparison", [left, "=" | "!=" as symbol, right]:
                equal = build.equal(value(left), value(right))
                return equal if symbol == "=" else negated(equal)
            case "comparison", [left, symbol, right]:
                return build.ordered(str(symbol), value(left), value(right))
            case "match", [left, symbol, pattern]:
                return (build.like if symbol == "=~" else build.matches)(value(left), text_of(pattern))
            case "value", [token]:
                return conditions.truthy(value(token))
        return conditions.all_of(parts)

    return condition(conditions.parse(_GRAMMAR, text), -1)

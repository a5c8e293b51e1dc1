"""Text to syntax tree."""

import math
import re
from bisect import bisect_left
from decimal import Decimal
from functools import cache
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from tocsin.language import limits
from tocsin.language.errors import Mistake, Place
from tocsin.language.syntax import tree as syntax
from tocsin.language.syntax.errors import explain
from tocsin.language.syntax.grammar import load_parser
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND

_UNITS = {"ms": MILLISECOND, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_KEYWORD_VALUES = {"TRUE": True, "FALSE": False, "NULL": None}


def parse(text: str) -> list[syntax.Statement]:
    """Raises the first Mistake."""
    require_text(text, "a plan", limits.PLAN_BYTES)
    try:
        statements = _parse(text)
    except UnexpectedInput as error:
        raise explain(error, text) from None
    _refuse_doubtful_comments(text, statements)
    return statements


def parse_expression(text: str) -> syntax.Node:
    """Raises the first Mistake."""
    require_text(text, "a condition", limits.STORED_RULE_BYTES)
    try:
        return cast(syntax.Node, _parser("expression").parse(text))
    except UnexpectedInput as error:
        mistake = explain(error, text)
        raise Mistake(mistake.place, mistake.message.replace("the plan ends", "this ends"), mistake.hint) from None


def require_text(text: str, what: str, most_bytes: int) -> None:
    """Raises Mistake. An argument or a JSON string can hold what UTF-8 can't."""
    try:
        size = len(text.encode())
    except UnicodeError:
        raise Mistake(Place(1, 1), f"{what} must be UTF-8 text") from None
    if size > most_bytes:
        raise Mistake(Place(1, 1), f"{what} is at most {most_bytes // 1024} KiB")


def _parse(text: str) -> list[syntax.Statement]:
    return cast(list[syntax.Statement], _parser().parse(text))


def _refuse_doubtful_comments(text: str, statements: list[syntax.Statement]) -> None:
    """A line that starts with # may also read as the rest of the FROM above it."""
    streams = {s.name.text for s in statements if isinstance(s, syntax.Declare | syntax.Select | syntax.Index)}
    lines = text.split("\n")
    names = [(statement.name.place, isinstance(statement, syntax.Select)) for statement in statements]
    allowance = limits.PLAN_BYTES
    for number, line in enumerate(lines, start=1):
        if not re.match(r"[ \t]*#[\s(]*[\w\"]", line):
            continue
        above = bisect_left(names, number, key=lambda name: name[0].line)
        start, is_select = names[above - 1] if above else (None, False)
        if not (start and is_select):
            continue
        try:
            select = _parse(f"SELECT * STREAM s FROM s {line}")[0]
            assert isinstance(select, syntax.Select)
            if not all(name.text in streams for name in syntax.stream_names(select.streams)[1:]):
                continue
            rest = "\n".join([*lines[start.line - 1 : number - 1], f"/**/{line}"])[start.column - 1 :]
            if (allowance := allowance - len(rest)) >= 0:  # Each costs a parse. Past that much, it is in doubt.
                _parse(f"SELECT * STREAM {rest}")
        except (UnexpectedInput, Mistake):
            continue
        place = Place(number, line.index("#") + 1)
        hint = "for an interleave, end the line above with the #; for a comment, write --"
        raise Mistake(place, "this may be a comment, or the rest of the FROM above it", hint)


@cache
def _parser(start: str = "start") -> Lark:
    return load_parser(start, transformer=Builder())


def _place(token: Token) -> Place:
    return Place(token.line or 1, token.column or 1, len(token))


def _name(token: Token) -> syntax.Name:
    text = token.removeprefix("?").strip('"')
    if len(text) > limits.NAME_LENGTH:
        raise Mistake(_place(token), f"a name is at most {limits.NAME_LENGTH} characters long")
    return syntax.Name(_place(token), text)


def _number(token: Token) -> int | Decimal:
    if not math.isfinite(float(token)):
        raise Mistake(_place(token), "this number is too large")
    if re.search(r"e[-+]?\d{5}", token, re.IGNORECASE):  # Decimal has a limit to its exponent.
        return Decimal(repr(float(token)))
    return int(Decimal(token)) if token.isdigit() else Decimal(token)


def _duration(token: Token) -> syntax.Duration:
    number, unit, _ = re.split("([a-z]+)", token.lower())
    if float(number) * _UNITS[unit] > limits.DURATION:
        raise Mistake(_place(token), f"a duration is at most {limits.DURATION // DAY}d")
    return syntax.Duration(int(Decimal(number) * _UNITS[unit]))


def _operator(token: Token, *operands: syntax.Node) -> syntax.Operator:
    return syntax.Operator(_place(token), "!=" if token == "<>" else token.upper(), operands)


@v_args(inline=True)
class Builder(Transformer[Token, Any]):
    """One method for each rule of the grammar."""

    def start(self, *items: Any) -> list[Any]:
        return list(items)

    declared_fields = select_items = lookups = branches = start

    def definition(self, keyword: Token, name: Token, type: Token | None, value: syntax.Node) -> syntax.Definition:
        return syntax.Definition(
            _place(keyword), _name(name), keyword.type == "VAR", _name(type) if type else None, value
        )

    def declare(
        self,
        fields: list[syntax.DeclaredField],
        name: Token,
        interval: syntax.Interval | None,
        origin: tuple[str, syntax.Node],
        clauses: syntax.Clauses,
    ) -> syntax.Declare:
        return syntax.Declare(_name(name), fields, interval, *origin, clauses)

    def declare_table(
        self, fields: list[syntax.DeclaredField], name: Token, origin: tuple[str, syntax.Node], clauses: syntax.Clauses
    ) -> syntax.Declare:
        return syntax.Declare(_name(name), fields, None, *origin, clauses, is_table=True)

    def lookup(self, table: Token, on: syntax.Node) -> syntax.Lookup:
        return syntax.Lookup(_name(table), on)

    def keys(self, *columns: syntax.Column) -> syntax.Keys:
        return syntax.Keys(columns[0].place, columns)

    def rolled_up(self, *columns: syntax.Column) -> syntax.Keys:
        return syntax.Keys(columns[0].place, columns, rolled_up=True)

    def index(self, name: Token, stream: Token, keys: syntax.Keys | None, ttl: syntax.Node | None) -> syntax.Index:
        return syntax.Index(_name(name), _name(stream), keys, ttl)

    def directive(self, keyword: Token, _: Token) -> syntax.Directive:
        return syntax.Directive(_name(keyword))

    def storage(self, keyword: Token, *_: Token) -> tuple[Token, Any]:
        return self.clause(keyword)

    def select_clause(self, clause: tuple[Token, Any]) -> tuple[Token, Any]:
        return clause

    def stream(self, name: Token) -> syntax.Node:
        return _name(name)

    def combined(self, left: syntax.Node, symbol: Token, right: syntax.Node) -> syntax.Node:
        return syntax.StreamOperator(_place(symbol), symbol.upper(), (left, right))

    def rearranged(self, operand: syntax.Node, symbol: Token, *arguments: syntax.Node) -> syntax.Node:
        return syntax.StreamOperator(_place(symbol), str(symbol), (operand,), arguments)

    def reduced(self, reducer: Token, operand: syntax.Node) -> syntax.Node:
        return syntax.StreamOperator(_place(reducer), reducer.upper(), (operand,))

    def reduced_after(self, operand: syntax.Node, reducer: Token) -> syntax.Node:
        return self.reduced(reducer, operand)

    def interval(self, numerator: syntax.Node, _: Token | None, denominator: syntax.Node | None) -> syntax.Interval:
        return syntax.Interval(numerator.place, numerator, denominator)

    def item(self, first: Token, second: Token | None, position: syntax.Node | Token) -> syntax.Node:
        column = self.column(first, second)
        return syntax.Item(column.place, column, None if isinstance(position, Token) else position)

    def declared_field(
        self, name: Token, type: Token, length: syntax.Node | None, clauses: syntax.Clauses
    ) -> syntax.DeclaredField:
        return syntax.DeclaredField(_name(name), _name(type), length, clauses)

    def encoding(self, name: Token, schema: syntax.Node | None) -> syntax.Encoding:
        return syntax.Encoding(_place(name), _name(name), schema)

    def key_format(self, keyword: Token, _: Token, encoding: syntax.Encoding) -> tuple[Token, Any]:
        return keyword, encoding

    def origin(self, keyword: Token, location: syntax.Node) -> tuple[str, syntax.Node]:
        return keyword.type, location

    def select(
        self, items: list[Any], name: Token, streams: syntax.Node, lookups: list[syntax.Lookup], clauses: syntax.Clauses
    ) -> syntax.Select:
        return syntax.Select(_name(name), items, streams, lookups, clauses)

    def named(self, expression: syntax.Node, name: Token | None) -> syntax.Named:
        return syntax.Named(expression, _name(name) if name else None)

    def star(self, stream: Token | None, star: Token) -> syntax.Star:
        return syntax.Star(_place(star), _name(stream) if stream else None)

    def into(self, into: Token, _: Token, topic: syntax.Node, *formats: Any) -> tuple[Token, syntax.Into]:
        return into, syntax.Into(_place(into), topic, syntax.Encodings(formats[1], formats[-1]))

    def clause(self, keyword: Token, argument: Any = None) -> tuple[Token, Any]:
        argument = argument or keyword
        return keyword, _name(argument) if isinstance(argument, Token) else argument

    def clauses(self, *items: tuple[Token, Any]) -> syntax.Clauses:
        found: syntax.Clauses = {}
        for keyword, argument in items:
            # A FOR belongs to the condition just before it.
            name = "UNTIL FOR" if keyword.type == "FOR" and list(found)[-1:] == ["UNTIL"] else keyword.type
            if name in found:
                raise Mistake(_place(keyword), f"{keyword.type} is given twice")
            found[name] = argument
        return found

    def rule(
        self,
        name: Token,
        former: Token | None,
        stream: Token,
        condition: syntax.Node,
        clauses: syntax.Clauses,
        *actions: syntax.ActionCall,
    ) -> syntax.Rule:
        return syntax.Rule(
            _name(name), _name(stream), condition, clauses, list(actions), _name(former) if former else None
        )

    def assignment(self, keyword: Token, variable: Token, value: syntax.Node) -> syntax.ActionCall:
        return syntax.ActionCall(_name(keyword), [self.atom(variable), value], [])

    def action(self, name: Token, *rest: Any) -> syntax.ActionCall:
        arguments = [item for item in rest if isinstance(item, syntax.Node)]
        return syntax.ActionCall(_name(name), arguments, [item for item in rest if isinstance(item, tuple)])

    def option(self, name: Token, argument: syntax.Node) -> tuple[syntax.Name, syntax.Node]:
        return _name(name), argument

    def word(self, name: Token) -> syntax.Node:
        return self.column(name, None)

    def parenthesised(self, expression: syntax.Node) -> syntax.Node:
        return expression

    def literal(self, sign: Token | None, token: Token) -> syntax.Node:
        return _operator(sign, self.atom(token)) if sign else self.atom(token)

    def atom(self, token: Token) -> syntax.Node:
        place = _place(token)
        match token.type:
            case "VARIABLE":
                return syntax.Reference(place, _name(token).text)
            case "NUMBER":
                return syntax.Literal(place, _number(token))
            case "DURATION":
                return syntax.Literal(place, _duration(token))
            case "STRING":
                return syntax.Literal(place, token[1:-1].replace("''", "'"))
        return syntax.Literal(place, _KEYWORD_VALUES[token.type])

    def column(self, first: Token, second: Token | None) -> syntax.Column:
        field = _name(second or first)
        return syntax.Column(field.place, _name(first) if second else None, field)

    def chain(self, *items: Any) -> syntax.Node:
        return _operator(items[1], *items[::2])

    infix = chain

    def prefix(self, symbol: Token, operand: syntax.Node) -> syntax.Node:
        match operand:
            # As in RQL, a negative literal is one atom, so -2^2 is 4.
            case syntax.Operator(symbol="^", operands=[syntax.Literal(place=at) as base, exponent]) if (
                at.line,
                at.column,
            ) == (symbol.line, symbol.end_column):
                return syntax.Operator(operand.place, "^", (_operator(symbol, base), exponent))
        return _operator(symbol, operand)

    def is_null(self, operand: syntax.Node, keyword: Token, negation: Token | None, _: Token) -> syntax.Node:
        return self.predicate(operand, negation, keyword)

    def predicate(self, operand: syntax.Node, negation: Token | None, keyword: Token, *rest: Any) -> syntax.Node:
        test = _operator(keyword, operand, *(item for item in rest if isinstance(item, syntax.Node)))
        return _operator(negation, test) if negation else test

    def operands(self, *items: Any) -> tuple[syntax.Node, ...] | None:
        return None if items and isinstance(items[0], Token) else items

    def call(
        self,
        name: Token,
        distinct: Token | None,
        operands: tuple[syntax.Node, ...] | None,
        width: syntax.Node | None,
    ) -> syntax.Call:
        return syntax.Call(_place(name), _name(name), operands, distinct is not None, width)

    def case(
        self,
        keyword: Token,
        subject: syntax.Node | None,
        branches: list[syntax.Node],
        otherwise: syntax.Node | None,
    ) -> syntax.Node:
        if len(branches) > 2 * limits.CASE_BRANCHES:
            raise Mistake(_place(keyword), f"a CASE has at most {limits.CASE_BRANCHES} branches")
        if subject:
            branches[::2] = [syntax.Operator(value.place, "=", (subject, value)) for value in branches[::2]]
        return _operator(keyword, *branches, otherwise or syntax.Literal(_place(keyword), None))

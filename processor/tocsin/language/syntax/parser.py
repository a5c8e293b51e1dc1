"""This module parses a plan, an expression or a query into its syntax tree."""

import math
import re
from bisect import bisect_left
from decimal import Decimal
from functools import cache
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedInput, v_args
from lark.lexer import TerminalDef

from tocsin.language import limits
from tocsin.language.errors import Mistake, Place
from tocsin.language.syntax import tree
from tocsin.language.syntax.errors import explain
from tocsin.language.syntax.grammar import load_parser
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND

_UNITS = {"ms": MILLISECOND, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_KEYWORD_VALUES = {"TRUE": True, "FALSE": False, "NULL": None}


def parse(text: str) -> list[tree.Statement]:
    """Returns the statements of a plan. Raises the first Mistake."""
    require_text(text, "a plan", limits.PLAN_BYTES)
    statements: list[tree.Statement] = _parse(text)
    _refuse_doubtful_comments(text, statements)
    return statements


def parse_expression(text: str) -> tree.Node:
    """Returns the tree of one expression. Raises the first Mistake."""
    require_text(text, "a condition", limits.STORED_RULE_BYTES)
    return cast(tree.Node, _parse(text, "expression", "this"))


def parse_query(text: str) -> tree.Query:
    """Returns the tree of a query. Raises the first Mistake."""
    require_text(text, "a query", limits.QUERY_BYTES)
    return cast(tree.Query, _parse(text, "query", "the query"))


def require_text(text: str, what: str, most_bytes: int) -> None:
    """Raises Mistake if the text is too long, or isn't valid UTF-8, as an argument or a JSON string may not be."""
    try:
        size = len(text.encode())
    except UnicodeError:
        raise Mistake(Place(1, 1), f"{what} must be UTF-8 text") from None
    if size > most_bytes:
        raise Mistake(Place(1, 1), f"{what} is at most {most_bytes // 1024} KiB")


def _parse(text: str, start: str = "start", subject: str = "the plan") -> Any:
    try:
        return _parser(start).parse(text)
    except UnexpectedInput as error:
        raise explain(error, text, subject) from None


def _refuse_doubtful_comments(text: str, statements: list[tree.Statement]) -> None:
    """Refuses a comment line that starts with #, if it would also parse as the rest of the FROM above it."""
    streams = {
        s.name.text for s in statements if isinstance(s, tree.Declare | tree.Select | tree.Index | tree.Sequence)
    }
    lines = text.split("\n")
    names = [(statement.name.place, isinstance(statement, tree.Select)) for statement in statements]
    allowance = limits.PLAN_BYTES
    for number, line in enumerate(lines, start=1):
        if not re.match(r"[ \t]*#[\s(]*[\w\"]", line):
            continue
        above = bisect_left(names, number, key=lambda name: name[0].line)
        start, is_select = names[above - 1] if above else (None, False)
        if not (start and is_select):
            continue
        try:
            select: Any = _parser("start").parse(f"SELECT * STREAM s FROM s {line}")
            if not all(name.text in streams for name in tree.stream_names(select[0].streams)[1:]):
                continue
            rest = "\n".join([*lines[start.line - 1 : number - 1], f"/**/{line}"])[start.column - 1 :]
            if (allowance := allowance - len(rest)) >= 0:  # Each costs a parse. Past that much, it is in doubt.
                _parser("start").parse(f"SELECT * STREAM {rest}")
        except (UnexpectedInput, Mistake):
            continue
        place = Place(number, line.index("#") + 1)
        hint = "for an interleave, end the line above with the #; for a comment, write --"
        raise Mistake(place, "this may be a comment, or the rest of the FROM above it", hint)


@cache
def _parser(start: str) -> Lark:
    return load_parser(start, transformer=_Builder(), edit_terminals=_free_words if start == "query" else None)


def _free_words(terminal: TerminalDef) -> None:
    """Lets a query use `rule` and `stream` as names. An alert has those fields, and a query has no such keywords."""
    if terminal.name == "NAME":
        terminal.pattern.value = terminal.pattern.value.replace("|rule|", "|").replace("|stream|", "|")


def _place(token: Token) -> Place:
    return Place(token.line or 1, token.column or 1, len(token))


def _name(token: Token) -> tree.Name:
    text = token.removeprefix("?").strip('"')
    if len(text) > limits.NAME_LENGTH:
        raise Mistake(_place(token), f"a name is at most {limits.NAME_LENGTH} characters long")
    return tree.Name(_place(token), text)


def _number(token: Token) -> int | Decimal:
    if not math.isfinite(float(token)):
        raise Mistake(_place(token), "this number is too large")
    if re.search(r"e[-+]?\d{5}", token, re.IGNORECASE):  # Decimal has a limit to its exponent.
        return Decimal(repr(float(token)))
    return int(Decimal(token)) if token.isdigit() else Decimal(token)


def _duration(token: Token) -> tree.Duration:
    number, unit, _ = re.split("([a-z]+)", token.lower())
    if float(number) * _UNITS[unit] > limits.DURATION:
        raise Mistake(_place(token), f"a duration is at most {limits.DURATION // DAY}d")
    return tree.Duration(int(Decimal(number) * _UNITS[unit]))


def _operator(token: Token, *operands: tree.Node) -> tree.Operator:
    return tree.Operator(_place(token), "!=" if token == "<>" else token.upper(), operands)


@v_args(inline=True)
class _Builder(Transformer[Token, Any]):
    """This class builds the tree. Lark calls the method named after each rule of the grammar with its parts."""

    def start(self, *items: Any) -> list[Any]:
        return list(items)

    declared_fields = select_items = lookups = branches = sort_terms = start

    def query(
        self, items: list[Any], relation: tree.Column, lookups: list[tree.Lookup], clauses: tree.Clauses
    ) -> tree.Query:
        return tree.Query(items, relation.field, lookups, clauses)

    def sort_term(self, expression: tree.Node, direction: Token | None) -> tree.SortTerm:
        return tree.SortTerm(expression, direction is not None and direction.type == "DESC")

    def definition(self, keyword: Token, name: Token, type: Token | None, value: tree.Node) -> tree.Definition:
        return tree.Definition(
            _place(keyword), _name(name), keyword.type == "VAR", _name(type) if type else None, value
        )

    def declare(
        self,
        fields: list[tree.DeclaredField],
        name: Token,
        interval: tree.Interval | None,
        origin: tuple[str, tree.Node],
        clauses: tree.Clauses,
    ) -> tree.Declare:
        return tree.Declare(_name(name), fields, interval, *origin, clauses)

    def declare_table(
        self, fields: list[tree.DeclaredField], name: Token, origin: tuple[str, tree.Node], clauses: tree.Clauses
    ) -> tree.Declare:
        return tree.Declare(_name(name), fields, None, *origin, clauses, is_table=True)

    def lookup(self, table: Token, on: tree.Node) -> tree.Lookup:
        return tree.Lookup(_name(table), on)

    def keys(self, *columns: tree.Column) -> tree.Keys:
        return tree.Keys(columns[0].place, columns)

    def rolled_up(self, *columns: tree.Column) -> tree.Keys:
        return tree.Keys(columns[0].place, columns, rolled_up=True)

    def index(
        self, name: Token, stream: Token, keys: tree.Keys | None, ttl: tree.Node | None, roster: Token | None
    ) -> tree.Index:
        return tree.Index(_name(name), _name(stream), keys, ttl, _name(roster) if roster else None)

    def sequence(
        self, name: Token, stream: Token, keys: tree.Keys | None, within: tree.Node, *steps: tree.Step
    ) -> tree.Sequence:
        return tree.Sequence(_name(name), _name(stream), keys, within, steps)

    def step(self, negation: Token | None, name: Token, times: tree.Node | None, condition: tree.Node) -> tree.Step:
        return tree.Step(_name(name), negation is not None, times, condition)

    def directive(self, keyword: Token, _: Token) -> tree.Directive:
        return tree.Directive(_name(keyword))

    def storage(self, keyword: Token, *_: Token) -> tuple[Token, Any]:
        return self.clause(keyword)

    def stream(self, name: Token) -> tree.Node:
        return _name(name)

    def combined(self, left: tree.Node, symbol: Token, right: tree.Node) -> tree.Node:
        return tree.StreamOperator(_place(symbol), symbol.upper(), (left, right))

    def join(
        self, left: tree.Node, kind: list[Token], right: tree.Node, on: tree.Node, times: list[Any] | None
    ) -> tree.Node:
        within, _, grace = times or [None] * 3
        return tree.Join(_place(kind[0]), kind[0].type, (left, right), on=on, within=within, grace=grace)

    join_kind = within = start

    def rearranged(self, operand: tree.Node, symbol: Token, *arguments: tree.Node) -> tree.Node:
        return tree.StreamOperator(_place(symbol), str(symbol), (operand,), arguments)

    def reduced(self, reducer: Token, operand: tree.Node) -> tree.Node:
        return tree.StreamOperator(_place(reducer), reducer.upper(), (operand,))

    def reduced_after(self, operand: tree.Node, reducer: Token) -> tree.Node:
        return self.reduced(reducer, operand)

    def interval(self, numerator: tree.Node, _: Token | None, denominator: tree.Node | None) -> tree.Interval:
        return tree.Interval(numerator.place, numerator, denominator)

    def calendar_length(self, token: Token) -> tree.CalendarLength:
        count, unit, _ = re.split("([a-z]+)", token.lower())
        return tree.CalendarLength(_place(token), int(count), unit)

    def item(self, of: tree.Node, position: tree.Node | Token) -> tree.Node:
        return tree.Item(of.place, of, None if isinstance(position, Token) else position)

    def declared_field(
        self, name: Token, type: Token, length: tree.Node | None, clauses: tree.Clauses
    ) -> tree.DeclaredField:
        return tree.DeclaredField(_name(name), _name(type), length, clauses)

    def declared_list(self, name: Token, type: Token, clauses: tree.Clauses) -> tree.DeclaredField:
        return tree.DeclaredField(_name(name), tree.Name(_place(type), f"{_name(type).text}[]"), None, clauses)

    def encoding(self, name: Token, schema: tree.Node | None, message: tree.Node | None) -> tree.Encoding:
        return tree.Encoding(_place(name), _name(name), schema, message)

    def key_format(self, keyword: Token, _: Token, encoding: tree.Encoding) -> tuple[Token, Any]:
        return keyword, encoding

    def origin(self, keyword: Token, location: tree.Node) -> tuple[str, tree.Node]:
        return keyword.type, location

    def select(
        self, items: list[Any], name: Token, streams: tree.Node, lookups: list[tree.Lookup], clauses: tree.Clauses
    ) -> tree.Select:
        return tree.Select(_name(name), items, streams, lookups, clauses)

    def named(self, expression: tree.Node, name: Token | None) -> tree.Named:
        return tree.Named(expression, _name(name) if name else None)

    def star(self, stream: Token | None, star: Token) -> tree.Star:
        return tree.Star(_place(star), _name(stream) if stream else None)

    def into(self, into: Token, _: Token, topic: tree.Node, *formats: Any) -> tuple[Token, tree.Into]:
        return into, tree.Into(_place(into), topic, tree.Encodings(formats[1], formats[-1]))

    def clause(self, keyword: Token, argument: Any = None) -> tuple[Token, Any]:
        argument = argument or keyword
        return keyword, _name(argument) if isinstance(argument, Token) else argument

    def clauses(self, *items: tuple[Token, Any]) -> tree.Clauses:
        found: tree.Clauses = {}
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
        condition: tree.Node,
        clauses: tree.Clauses,
        *actions: tree.ActionCall,
    ) -> tree.Rule:
        renamed_from = _name(former) if former else None
        return tree.Rule(_name(name), _name(stream), condition, clauses, list(actions), renamed_from)

    def assignment(self, keyword: Token, variable: Token, value: tree.Node) -> tree.ActionCall:
        return tree.ActionCall(_name(keyword), [self.atom(variable), value], [])

    def action(self, name: Token, *rest: Any) -> tree.ActionCall:
        arguments = [item for item in rest if isinstance(item, tree.Node)]
        return tree.ActionCall(_name(name), arguments, [item for item in rest if isinstance(item, tree.Option)])

    def further_field(self, stream: Token, field: Token, *options: tree.Option) -> tree.ActionCall:
        return tree.ActionCall(_name(field), [], list(options), _name(stream))

    def option(self, name: tree.Name, value: tree.Node) -> tree.Option:
        return tree.Option(name, value)

    def named_option(self, name: tree.Name, given_name: Token, value: tree.Node) -> tree.Option:
        return tree.Option(name, value, _name(given_name))

    def option_name(self, first: Token, second: str | None) -> tree.Name:
        return tree.Name(_place(first), f"{_name(first).text} {second}") if second else _name(first)

    def word(self, name: Token) -> tree.Node:
        return self.column(name, None)

    def parenthesised(self, part: Any) -> Any:
        return part

    select_clause = parenthesised

    def literal(self, sign: Token | None, token: Token) -> tree.Node:
        return _operator(sign, self.atom(token)) if sign else self.atom(token)

    def literals(self, parenthesis: Token, *items: tree.Node) -> tree.Node:
        return tree.Literals(_place(parenthesis), items)

    def atom(self, token: Token) -> tree.Node:
        place = _place(token)
        match token.type:
            case "VARIABLE":
                return tree.Reference(place, _name(token).text)
            case "NUMBER":
                return tree.Literal(place, _number(token))
            case "DURATION":
                return tree.Literal(place, _duration(token))
            case "STRING":
                return tree.Literal(place, token[1:-1].replace("''", "'"))
        return tree.Literal(place, _KEYWORD_VALUES[token.type])

    def column(self, first: Token, second: Token | None) -> tree.Column:
        field = _name(second or first)
        return tree.Column(field.place, _name(first) if second else None, field)

    def chain(self, *items: Any) -> tree.Node:
        return _operator(items[1], *items[::2])

    infix = chain

    def prefix(self, symbol: Token, operand: tree.Node) -> tree.Node:
        match operand:
            # As in RQL, a negative literal is one atom, so -2^2 is 4.
            case tree.Operator(symbol="^", operands=[tree.Literal(place=at) as base, exponent]):
                if (at.line, at.column) == (symbol.line, symbol.end_column):
                    return tree.Operator(operand.place, "^", (_operator(symbol, base), exponent))
        return _operator(symbol, operand)

    def is_null(self, operand: tree.Node, keyword: Token, negation: Token | None, _: Token) -> tree.Node:
        return self.predicate(operand, negation, keyword)

    def predicate(self, operand: tree.Node, negation: Token | None, keyword: Token, *rest: Any) -> tree.Node:
        test = _operator(keyword, operand, *(item for item in rest if isinstance(item, tree.Node)))
        return _operator(negation, test) if negation else test

    def membership(self, operand: tree.Node, negation: Token | None, keyword: Token, of: tree.Node) -> tree.Node:
        test = tree.Operator(_place(keyword), "MEMBER", (operand, of))
        return _operator(negation, test) if negation else test

    def operands(self, *items: Any) -> tuple[tree.Node, ...] | None:
        return None if items and isinstance(items[0], Token) else items

    def call(
        self,
        name: Token,
        distinct: Token | None,
        operands: tuple[tree.Node, ...] | None,
        width: tree.Node | None,
        clauses: tree.Clauses | None,
        filter: tree.Node | None,
    ) -> tree.Call:
        offset, full = (clauses.get("OFFSET"), "FULL" in clauses) if clauses else (None, False)
        return tree.Call(_place(name), _name(name), operands, distinct is not None, width, offset, full, filter)

    def filter(self, _: Token, condition: tree.Node) -> tree.Node:
        return condition

    def case(
        self, keyword: Token, subject: tree.Node | None, branches: list[tree.Node], otherwise: tree.Node | None
    ) -> tree.Node:
        if len(branches) > 2 * limits.CASE_BRANCHES:
            raise Mistake(_place(keyword), f"a CASE has at most {limits.CASE_BRANCHES} branches")
        if subject:
            branches[::2] = [tree.Operator(value.place, "=", (subject, value)) for value in branches[::2]]
        return _operator(keyword, *branches, otherwise or tree.Literal(_place(keyword), None))

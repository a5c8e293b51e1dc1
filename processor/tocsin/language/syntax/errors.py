"""This module puts the parser's errors into a user's words."""

import re

from lark import UnexpectedInput, UnexpectedToken

from tocsin.language.errors import Mistake, Place, Unexpected
from tocsin.language.hints import GROUP_CLAUSES, KEYWORDS, hint_for_word
from tocsin.plugin import quote

_STATEMENTS = ("LET", "VAR", "DECLARE", "SELECT", "INDEX", "SEQUENCE", "RULE")
_SYMBOLS = frozenset({"COMPARE", "GREATER", "PLUS", "MINUS", "STAR", "SLASH", "PERCENT", "CARET"})
_OPERATORS = _SYMBOLS | {"AND", "OR", "IS", "IN", "LIKE", "ILIKE", "BETWEEN"}
_STREAM_OPERATORS = frozenset({"HASH", "AMPERSAND", "PERCENT", "AT", "UNION", "JOIN", "INNER", "LEFT"})
_RQL_STORAGE = frozenset({"STORAGE", "SUBSTRAT", "ROTATION", "VOLATILE", "RETENTION", "HOLD", "DISPOSABLE"})
_SELDOM = frozenset({"BASE64", "FILTER", "HEADER", "METADATA", "UNIT", "SCHEMA", "ZONE", "MAX", "OVER", "FILL"})
"""These keywords are left out of the list of what is expected, to keep it short."""
_SPELLINGS = {
    "EACH_FIELD": "_",
    "NAME": "a name",
    "NUMBER": "a number",
    "DURATION": "a duration",
    "STRING": "text in single quotes",
    "VARIABLE": "a ?name",
    "EQUALS": "=",
    "COMMA": "a comma",
    "COLON": "a colon",
    "LPAR": "(",
    "RPAR": ")",
    "LBRACE": "{",
    "RBRACE": "}",
    "LSQB": "[",
    "RSQB": "]",
}
_HABITS = {
    "==": "write = to compare",
    "&&": "write AND",
    "**": "write ^ for a power",
    "=~": "write regexp_like(text, '^(pattern)$'), or ILIKE to ignore letter case",
    "::": "convert with to_integer, to_double, to_decimal, to_string or to_timestamp",
    "||": "write OR, or + to join strings",
    "'": "this text has no closing quote",
    "/*": "this comment has no closing */",
    "#": "# starts a comment only at the start of a line; use --",
}


def explain(error: UnexpectedInput, text: str, subject: str) -> Mistake:
    """Returns the mistake for one of Lark's errors. `subject` is what to call the text, such as "the plan"."""
    token = error.token if isinstance(error, UnexpectedToken) else None
    expected = {name.lstrip("_") for name in error.interactive_parser.accepts()}
    if token is not None and token.type == "$END":
        place = Place(token.end_line or 1, token.end_column or 1)
        return Mistake(place, f"{subject} ends too early: expected {_describe(expected)}")
    start = error.pos_in_stream or 0
    found = str(token or re.match(r"\w+|.", text[start:], re.DOTALL)[0])  # type: ignore[index]
    place = Place(error.line, error.column, len(found))
    message = f"expected {_describe(expected)}, but found {quote(found)}"
    hint = _join_hint(found, expected, text[:start], text[start:]) or _hint(
        found, expected, text[max(start - 1, 0) : start + 2]
    )
    if "SESSION" in expected or "DURATION" in expected:
        before = re.compile(r"\bsession(_window)?\s*$", re.IGNORECASE).search(text, max(start - 40, 0), start)
        if (found == "(" and before) or re.compile(r"window\s+session\b", re.IGNORECASE).match(text, start):
            hint = "the gap follows the key, as in GROUP BY user SESSION 30m"
    return _misspelt_statement(text, place) or Unexpected(place, message, hint)


def _misspelt_statement(text: str, place: Place) -> Mistake | None:
    """Returns a mistake if the line starts with a misspelt keyword.

    After an action, such a word reads as an option, so the parser's error comes later in the line.
    """
    line = text.split("\n")[place.line - 1]
    if start := re.match(r"(?i)(\s*)sequence(\s+\w+)?\s+(by|with|within|from|step)\b", line):
        usage = "write SEQUENCE name ON stream BY key WITHIN 5m STEP first WHEN ... STEP second WHEN ..."
        return Mistake(Place(place.line, start.end(1) + 1, 8), "a SEQUENCE has a name, and is ON a stream", usage)
    word = re.match(r"\s*([A-Z]+)\s", line)
    if word and word[1] not in (*_STATEMENTS, "SET", "ALERT"):
        at = Place(place.line, word.start(1) + 1, len(word[1]))
        if hint := hint_for_word(word[1], _STATEMENTS):
            return Mistake(at, f"no statement starts with {word[1]}", hint)
    return None


def _describe(expected: set[str]) -> str:
    if {"NAME", "NUMBER", "CASE"} <= expected:
        return "an expression"
    choices = []
    if "NAME" in expected:
        expected = expected - {"GROUP", "ESCAPE"}  # They are only further names of options.
    if expected >= _OPERATORS - {"AND", "OR"} or "CARET" in expected:
        expected = expected - {"NOT", "EQUALS", "LPAR"}
        choices.append("an operator")
    if "AMPERSAND" in expected:
        expected = expected - _STREAM_OPERATORS - {"LPAR"}
        choices.append("a stream operator")
    if "RULE" in expected:
        choices.append("a new statement")
    rest = (
        expected - _OPERATORS - _RQL_STORAGE - _SELDOM - {*_STATEMENTS, "$END", "SEMICOLON", "DOT", "CALENDAR_LENGTH"}
    )
    if not (rest or choices):  # In the middle of an operator of several words, or at an end of a query.
        rest = expected & {"AND", "BETWEEN", "IN", "LIKE"} or {"SELECT" if "SELECT" in expected else "the end"}
    *others, last = sorted(_SPELLINGS.get(name, name) for name in rest) + choices
    return f"{', '.join(others)} or {last}" if others else last


def _join_hint(found: str, expected: set[str], before: str, rest: str) -> str | None:
    """Returns how to write a JOIN that is spelt as in SQL or ksqlDB."""
    word = found.upper()
    if "JOIN" in expected and word in ("RIGHT", "FULL", "OUTER", "CROSS", "NATURAL"):
        return "there are only JOIN and LEFT JOIN; for a RIGHT JOIN, swap the sides"
    if {"AT", "ON"} <= expected and word in ("WITHIN", "USING"):
        return "write a JOIN b ON a.x = b.y WITHIN 30s"
    if "AT" in expected and re.match(r"(?i)(as\s+)?\w+\s+(on|join|inner|left|within)\b", rest):
        return "a stream has no alias: write its own name, or SELECT * STREAM other FROM it first"
    if "JOIN" in expected and re.search(r"(?i)\bwithin\s+\d+\s*$", before):
        return "a duration has its unit right after the number: 30s, 5m, 2h, 7d"
    return "write GRACE 10s" if word == "PERIOD" and re.search(r"(?i)\bgrace\s+$", before) else None


def _hint(found: str, expected: set[str], surroundings: str) -> str | None:
    if re.fullmatch(r"\d\w+", found) and not found.isdigit():
        return "a duration is a number and one of ms, s, m, h, d" + (", w, mo" if "CALENDAR_LENGTH" in expected else "")
    if found == "(" and "DEFAULT" in expected:
        return "a type takes no (...): a DECIMAL keeps the digits that it is given"
    if found == "<" and "DEFAULT" in expected:
        return "a list is STRING[] or the like, and a map is just MAP"
    if found == "[" and {"LPAR", "STRING"} <= expected:
        return "a list of literals goes in parentheses, as in ('a', 'b')"
    if "CALENDAR_LENGTH" in expected:
        return "it takes a duration, as in EVERY 1m OVER 5m FILL 1h"
    if "EVERY" in expected and found.upper() in GROUP_CLAUSES:
        return GROUP_CLAUSES[found.upper()]
    if found == "[" and "EVERY" in expected:
        return "a key is a name: SELECT labels['team'] AS team, and write BY team"
    if found.upper() in ("OFFSET", "FULL") and ("COLON" in expected or "FILTER" in expected):
        return f"it follows a window's width, as in SUM(x : 1h {'FULL' if found.upper() == 'FULL' else 'OFFSET 7d'})"
    if found.upper() in ("WHERE", "FILTER", "IF") and ("COLON" in expected or {"RPAR", "FULL"} <= expected):
        return "a condition follows the call, as in SUM(x : 1h) FILTER (WHERE x > 0)"
    if "RBRACE" in expected or ("LBRACE" in expected and found in ("+", "*", "?")):
        return "a step takes a fixed number of records, as in guess{5}; any more are skipped"
    if found.startswith('"') and "STRING" in expected:
        return "text goes in single quotes; double quotes are for names"
    if found.isidentifier():
        if "NAME" in expected:
            # In capitals and in place of an expression, it is meant as a keyword, and something is missing.
            meant = "CASE" in expected and found.isupper()
            return None if meant else f'{found.upper()} is reserved; write "{found}" to use it as a name'
        keywords = expected - set(_SPELLINGS) - _SYMBOLS - {"HASH", "AMPERSAND", "AT", "DOT", "SEMICOLON", "$END"}
        return hint_for_word(found, keywords, KEYWORDS)
    return next((hint for habit, hint in _HABITS.items() if habit in surroundings and found in habit), None)

"""This module checks the text of a MESSAGE, and fills it in from a firing."""

import re
from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from tocsin.plugin import WIDE_DECIMALS, ArgumentError, Call, Firing, did_you_mean, quote, show

_MOST_SHOWN = 100
_DIGITS = 6
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_FORMAT = re.compile(r"\+?(0?[1-9][0-9]?)?,?(d|(\.[0-9]{1,2})?[feg%])?")
"""These are the formats that reach Python's `format`. With two digits at most, none can make a long text."""
_FORMATS = "write {x:.1f}, {x:,d}, {x:.0%}, {x:+.2e} or {x:.3g}, with at most 99 digits"


def check_message(template: str, call: Call) -> None:
    """Raises ArgumentError if the text shows something that the rule's firings don't have."""
    shown = [match[1] for match in _PLACEHOLDER.finditer(template) if match[1] is not None]
    if len(shown) > _MOST_SHOWN:
        raise ArgumentError(f"a MESSAGE shows at most {_MOST_SHOWN} fields", "message")
    for placeholder in shown:
        name, colon, format = placeholder.rpartition(":")
        if placeholder not in call.fields and colon and name in call.fields:
            _check_format(name, format, call)
        elif placeholder not in call.fields:
            _check_entry(placeholder, call)


def _check_format(name: str, format: str, call: Call) -> None:
    if not _FORMAT.fullmatch(format):
        raise ArgumentError(f"{quote(format)} is not a format for a number", "message", _FORMATS)
    for field in call.fields_of(call.stream):
        if field.name == name and (field.length or not field.type.is_number):
            hint = f"write {{{name}}}, or SELECT it as you want it shown, with strftime, substring or the like"
            message = f"only a number takes a format, and a message gets {name} as a {field.type_name}"
            raise ArgumentError(message, "message", hint)


def _check_entry(placeholder: str, call: Call) -> None:
    """Refuses a placeholder that is no field's name, unless it is a map's entry."""
    field, _, key = placeholder.partition(".")
    if key and field in call.maps:
        if re.search(r":[+,\d]*\.\d+[feg%]$", key):  # Any other colon is taken for a part of the key.
            hint = f"SELECT to_double({field}['key']) AS a field, and give that the format"
            raise ArgumentError("only a number takes a format, and a map's entry is a STRING", "message", hint)
        return
    if key and field in call.fields:
        hint = f"SELECT {field}[{quote(key)}] AS a field, if {field} is a MAP"
        raise ArgumentError("a MESSAGE shows entries only of a MAP that has no MASK", "message", hint)
    if (field := placeholder.partition("[")[0]) in call.maps:
        raise ArgumentError(f"a MESSAGE shows a map's entry as {{{field}.key}}", "message")
    name = placeholder.partition(":")[0]
    hint = did_you_mean(name, set(call.fields) - {name}) or "write {{ and }} for plain braces"
    if of_steps := [each for each in call.fields if each.endswith(f".{name}")]:
        hint = f"say of which step, as in {{{of_steps[0]}}}"
    raise ArgumentError(f"{call.stream} has no field {quote(placeholder)}", "message", hint)


def message_of(template: str | None, firing: Firing) -> str:
    """Returns the message. The end of an episode has its start's template, whose fields may have changed since."""
    values = firing.key | firing.record
    if firing.digits:
        values |= {name: Decimal(digits) for name, digits in firing.digits.items()}
    if template is None:
        return f"{firing.rule}: " + ", ".join([f"{name}={_plain(value)}" for name, value in values.items()])
    # A match with no name is a doubled brace, which stands for a single one.
    return _PLACEHOLDER.sub(lambda match: match[0][0] if match[1] is None else _filled(match[1], values), template)


def _filled(placeholder: str, values: Mapping[str, Any]) -> str:
    if placeholder in values:
        return _plain(values[placeholder])
    name, colon, format = placeholder.rpartition(":")
    if colon and name in values and _FORMAT.fullmatch(format):
        return _formatted(values[name], format)
    field, _, key = placeholder.partition(".")
    entries = values.get(field)
    return show(entries.get(key) if isinstance(entries, dict) else None)


def _plain(value: Any) -> str:
    if isinstance(value, float):
        rounded = float(f"{value:.{_DIGITS}g}")
        return repr(rounded) if abs(rounded) < 10 ** (_DIGITS - 1) else _formatted(value, "d")
    if isinstance(value, list) and any(isinstance(item, float) for item in value):
        return f"[{', '.join(map(_plain, value))}]"
    return f"{value:f}" if isinstance(value, Decimal) else show(value)


def _formatted(value: Any, spec: str) -> str:
    if type(value) not in (int, float, Decimal):
        return _plain(value)
    if spec[-1:] in ("e", "g"):
        return format(float(value), spec)
    # A half goes away from zero, as it does in `round`. A huge float ends in zeros, and not in the noise of its bits.
    has_kind = spec[-1:] in ("d", "f", "%")
    number = Decimal(_plain(value) if not has_kind else value if -(2**53) < value < 2**53 else str(value))
    with localcontext(WIDE_DECIMALS, rounding=ROUND_HALF_UP):
        return format(number, spec.replace("d", ".0f") if has_kind else f"{spec}f")

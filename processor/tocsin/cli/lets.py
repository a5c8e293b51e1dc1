"""Reads the values that --set and --sweep give to LETs."""

import re
from collections.abc import Sequence

from tocsin.common.errors import UsageError
from tocsin.plugin import quote

_SWEPT = re.compile(r"\s*\((?:'[^']*'|[^()'])*\)\s*(?=,|$)|(?:'[^']*'|[^,])+")
"""This matches one value of a sweep. A comma ends it, except in quotes or in the parentheses of a list."""


def assignments(arguments: Sequence[str] | None, option: str) -> dict[str, str]:
    """Parses the NAME=VALUE arguments of an option."""
    values: dict[str, str] = {}
    for argument in arguments or ():
        name, equals, value = argument.partition("=")
        if not equals or not (name := name.strip().removeprefix("?")):
            raise UsageError(f"{option} takes NAME=VALUE, and not {quote(argument)}")
        if name in values:
            raise UsageError(f"{option} names {name} twice")
        values[name] = value
    return values


def swept_values(arguments: Sequence[str] | None) -> dict[str, list[str]]:
    """Returns the values that --sweep lists for each LET."""
    listed = assignments(arguments, "--sweep")
    return {name: [value.strip() for value in _SWEPT.findall(values)] for name, values in listed.items()}

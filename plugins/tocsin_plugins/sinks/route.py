"""Implements the `route` sink, which picks other sinks by a notice's labels and severity."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import msgspec

from tocsin.plugin import SEVERITIES, Route, SinkType, hookimpl, show

_Value = str | int | bool
_Names = str | Annotated[list[str], msgspec.Meta(min_length=1)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    to: _Names
    match: dict[str, _Value | Annotated[list[_Value], msgspec.Meta(min_length=1)]] = {}
    min_severity: str | None = None
    goes_on: bool = msgspec.field(default=False, name="continue")


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    default: _Names
    routes: Annotated[list[_Entry], msgspec.Meta(max_length=1000)] = []


class RouteSink(Route):
    """This sink tries its entries in order, and stops at the first that matches and doesn't say `continue`."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        if "default" not in table:
            raise ValueError('a route needs default = "SINK", for the alerts that nothing else takes')
        settings = msgspec.convert(table, _Settings)
        entries = [*settings.routes, _Entry(settings.default)]
        self._entries = [(_wanted(entry), _as_list(entry.to), entry.goes_on) for entry in entries]
        for number, (wanted, _, goes_on) in enumerate(self._entries[:-1], 1):
            if not wanted and not goes_on:
                raise ValueError(f"entry {number} of routes takes every alert: give it a match, or continue = true")

    @property
    def sinks(self) -> Collection[str]:
        return [name for _, names, _ in self._entries for name in names]

    @property
    def labels_tested(self) -> list[tuple[str, Collection[str]]]:
        return [test for wanted, _, _ in self._entries for test in wanted]

    def choose(self, labels: Mapping[str, str]) -> Sequence[str]:
        chosen: list[str] = []
        for wanted, names, goes_on in self._entries:
            if all(labels.get(label) in values for label, values in wanted):
                chosen += names
                if not goes_on:
                    break
        return list(dict.fromkeys(chosen))


def _wanted(entry: _Entry) -> list[tuple[str, Collection[str]]]:
    """Returns each label that the entry tests, with the values that it accepts."""
    wanted = {label: set(map(show, _as_list(values))) for label, values in entry.match.items()}
    for level in sorted(wanted.get("severity", set()) | {entry.min_severity or SEVERITIES[0]}):
        if level not in SEVERITIES:
            raise ValueError(f"there is no severity {level!r}: the levels are {', '.join(SEVERITIES)}")
    at_least = [("severity", SEVERITIES[SEVERITIES.index(entry.min_severity) :])] if entry.min_severity else []
    return [*wanted.items(), *at_least]


def _as_list(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("route", RouteSink)]

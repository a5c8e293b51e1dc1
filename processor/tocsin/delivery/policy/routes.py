"""Works out which sinks an alert ends up at. It is pure, so that a backtest gets the same answers as a worker."""

import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from tocsin.common.errors import UsageError
from tocsin.delivery.correlation.effects import ALERT
from tocsin.engine.outputs import Address
from tocsin.plugin import Firing, Route, did_you_mean


class Origin(NamedTuple):
    """A routed effect has its origin in its payload: the route that its rule named, and its place there."""

    route: str
    place: int
    maybe_sent: bool = False

    def marked(self, payload: Any) -> Any:
        return payload | {"route": list(self)}


def origin_of(address: Address, payload: Any) -> Origin | None:
    return Origin(*payload["route"]) if address.action == ALERT and "route" in payload else None


def place_of(address: Address, payload: Any, index: int) -> int:
    """Returns the place of an effect that has this index among its firing's effects for the address.

    A routed one has a place apart, since its rule may also name the sink itself, or reach it through another route.
    """
    origin = origin_of(address, payload)
    return index if origin is None else (zlib.crc32(origin.route.encode()) + 1) << 16 | origin.place


class Routes:
    """This holds those of an app's sinks that are routes. Any thread may ask it."""

    def __init__(self, routes: Mapping[str, Route], names: Collection[str], renamed: Mapping[str, str]) -> None:
        """`names` are those of all sinks, and `renamed` has their present names by their earlier ones.

        Raises UsageError if a route names an unknown sink, or can lead back to itself.
        """
        self._routes, self._renamed = routes, renamed
        leads_to = {name: list(map(self.present_name, route.sinks)) for name, route in routes.items()}
        for name, sinks in leads_to.items():
            for sink in (sink for sink in sinks if sink not in names):
                hint = did_you_mean(sink, names) or f"define [sinks.{sink}] in the settings file"
                raise UsageError(f"[sinks.{name}]: there is no sink {sink!r}: {hint}")
        try:
            TopologicalSorter(leads_to).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise UsageError(f"[sinks.{cycle[0]}] leads back to itself: {' -> '.join(cycle)}") from None

    @classmethod
    def none(cls) -> "Routes":
        return cls({}, (), {})

    def __contains__(self, sink: str) -> bool:
        return self.present_name(sink) in self._routes

    def is_route(self, address: Address) -> bool:
        return address.action == ALERT and address.target in self

    def present_name(self, sink: str) -> str:
        return self._renamed.get(sink, sink)

    def choose(self, sink: str, labels: Mapping[str, str]) -> tuple[str, ...]:
        """Returns the sinks that get a notice with these labels, each once. None of them is a route."""
        return tuple(name for name in self._walk([sink], lambda route: route.choose(labels)) if name not in self)

    def of_effect(self, app: str, sink: str, firing: Firing, payload: Any) -> tuple[str, ...]:
        """Returns the sinks that get an effect of ALERT."""
        return self.choose(sink, {"app": app, "rule": firing.rule, "severity": payload["severity"]} | payload["labels"])

    def labels_tested(self, sink: str) -> dict[str, set[str]]:
        """Returns the values of each label that can decide where an alert for this sink ends up."""
        tested: dict[str, set[str]] = {}
        for name in self.reachable([sink]) & self._routes.keys():
            for label, values in self._routes[name].labels_tested:
                tested.setdefault(label, set()).update(values)
        return tested

    def reachable(self, sinks: Iterable[str]) -> set[str]:
        """Returns these sinks and all that they can lead to, by their present names."""
        return set(self._walk(sinks, lambda route: route.sinks))

    def _walk(self, sinks: Iterable[str], follow: Callable[[Route], Iterable[str]]) -> Iterable[str]:
        seen: dict[str, None] = {}
        waiting = [*sinks][::-1]
        while waiting:
            if (name := self.present_name(waiting.pop())) not in seen:
                seen[name] = None
                waiting += [*follow(self._routes[name])][::-1] if name in self._routes else []
        return seen

"""The pluggy hooks. Each runs once, at start."""

from collections.abc import Iterable
from typing import Protocol

import pluggy

from tocsin.plugin._actions import Action
from tocsin.plugin._compute import Aggregate, Function
from tocsin.plugin._delivery import SinkType
from tocsin.plugin._formats import Format
from tocsin.plugin._modes import Mode

hookimpl = pluggy.HookimplMarker("tocsin")
_hookspec = pluggy.HookspecMarker("tocsin")


class Hooks(Protocol):
    @_hookspec
    def register_actions(self) -> Iterable[Action]:
        """Return actions, for `DO NAME ...`."""

    @_hookspec
    def register_sinks(self) -> Iterable[SinkType]:
        """Return kinds of sink, for `[sinks.*] type = "NAME"`."""

    @_hookspec
    def register_formats(self) -> Iterable[Format]:
        """Return payload formats, for `FORMAT NAME`."""

    @_hookspec
    def register_functions(self) -> Iterable[Function]:
        """Return functions, for `NAME(x)`."""

    @_hookspec
    def register_aggregates(self) -> Iterable[Aggregate]:
        """Return window aggregates, for `NAME(x : width)`."""

    @_hookspec
    def register_modes(self) -> Iterable[Mode]:
        """Return ways to hand a query's updates to a listener, for `tocsin watch --mode NAME`."""

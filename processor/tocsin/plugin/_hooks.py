"""This module declares the pluggy hooks through which a plugin registers what it offers."""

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
    """A plugin implements any of these hooks, as a function of the same name that is marked `@hookimpl`.

    Tocsin calls each once in a process, when it loads its plugins. Every command waits for that, so a hook should do no
    I/O and leave slow imports for later.
    """

    @_hookspec
    def register_actions(self) -> Iterable[Action]:
        """Returns actions, for `DO NAME ...`."""

    @_hookspec
    def register_sinks(self) -> Iterable[SinkType]:
        """Returns kinds of sink, for `[sinks.*] type = "NAME"`."""

    @_hookspec
    def register_formats(self) -> Iterable[Format]:
        """Returns payload formats, for `FORMAT NAME`."""

    @_hookspec
    def register_functions(self) -> Iterable[Function]:
        """Returns functions, for `NAME(x)`."""

    @_hookspec
    def register_aggregates(self) -> Iterable[Aggregate]:
        """Returns aggregates, for `NAME(x : width)` and for GROUP BY."""

    @_hookspec
    def register_modes(self) -> Iterable[Mode]:
        """Returns ways to hand a query's updates to a listener, for `tocsin watch --mode NAME`."""

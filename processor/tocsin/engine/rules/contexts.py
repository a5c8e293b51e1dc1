"""This module has the context that the engine passes to an action's pure half."""

from collections.abc import Callable
from functools import partial
from operator import setitem
from typing import Any

import msgspec

from tocsin.common.errors import RunError
from tocsin.engine.failures import place_of
from tocsin.engine.outputs import Address, FailedAction, Fired, Outputs
from tocsin.guards.failures import Failure
from tocsin.language.catalog import Catalog
from tocsin.plugin import Action, Capture, Firing, without_numpy

_NO_NAMES = frozenset({b"", b".", b".."})


class ActionContext:
    """Serves all the actions of one firing, in turn. What one asks for is done only if it then returns."""

    def __init__(self, outputs: Outputs, make_firing: Callable[[], Firing]) -> None:
        self._outputs = outputs
        self._make_firing = make_firing
        self._firing: Firing | None = None
        self._action = ""
        self._annotations_before: dict[str, str] = {}
        self._effects: list[tuple[Address, Any]] = []
        self._asked: list[Callable[[], object]] = []

    @property
    def firing(self) -> Firing:
        # Made on demand: a rule that only counts would spend most of its time on the id.
        if self._firing is None:
            self._firing = self._make_firing()
            self._annotations_before = dict(self._firing.annotations)
        return self._firing

    def run(self, action: Action, method: Callable[..., None], *arguments: Any, target: str | None = None) -> bool:
        """Calls an action's method, and returns whether it did its work. One that raises leaves only its failure."""
        self._action, self._asked = action.name, []
        if self._firing:
            self._annotations_before = dict(self._firing.annotations)
        try:
            method(*arguments, self)
        except BaseException as error:
            firing, failure = self.firing, Failure.of(f"action {action.name}", error)
            reason = f"for the rule {firing.rule}, {failure.reason}"
            failure = self._outputs.failures.shown(failure)._replace(reason=reason)
            firing.annotations = self._annotations_before
            self._outputs.failures.add(failure, place_of(firing.stream, firing.key, firing.time))
            address = Address(action.name, target or "")
            self._outputs.failed_actions.append(FailedAction(address, firing, failure.told()))
            return False
        for do in self._asked:
            do()
        return True

    def publish(self, listed: bool) -> None:
        """Adds the firing to the outputs, if it is to be listed or has any effect."""
        if listed or self._effects:
            cursor, effects = self._outputs.cursor, [] if self.firing.is_shadow else self._effects
            self._outputs.firings.append(Fired(self.firing, effects, listed, cursor.row if cursor else 0))

    def annotate(self, name: str, text: str) -> None:
        self.firing.annotations[as_text(str(name))] = as_text(str(text))

    def emit(self, target: str, payload: Any) -> None:
        # Through JSON now, so that a payload is the same with and without Kafka between.
        effect = Address(self._action, as_text(target)), msgspec.json.decode(as_json(payload))
        self._asked.append(partial(self._effects.append, effect))

    def write_file(self, path: str, content: bytes | Capture) -> None:
        if not isinstance(content, bytes | Capture):
            raise TypeError(f"a file holds bytes or a Capture, not {type(content).__name__}")
        self._ask(partial(setitem, self._outputs.files, _inside(path), content))

    def remove_file(self, path: str) -> None:
        self._ask(partial(setitem, self._outputs.files, _inside(path), None))

    def _ask(self, change: Callable[[], object]) -> None:
        """Has a change made once the action has returned, unless the firing is a shadow one."""
        if not self._is_shadow:
            self._asked.append(change)

    @property
    def _is_shadow(self) -> bool:
        return self.firing.is_shadow


def _encodable(value: Any) -> Any:
    if (plain := without_numpy(value)) is value:
        raise TypeError(f"a {type(value).__name__} is not a JSON value")
    return plain


as_json = msgspec.json.Encoder(enc_hook=_encodable).encode


def installed_action(catalog: Catalog, name: str, firing: Firing) -> Action:
    """Returns the action that left a memo, which may be gone from the plan. Raises RunError if its plugin is too."""
    if name.upper() not in catalog.actions:
        raise RunError(f"rule {firing.rule} has unfinished work for the action {name}: install its plugin again")
    return catalog.actions[name.upper()]


def as_text(text: str) -> str:
    """Returns the text. Raises for what isn't text or couldn't be saved, here where the plugin can still be named."""
    return str.encode(text).decode()


def _inside(path: str) -> str:
    parts = str.encode(path).split(b"/")
    if not _NO_NAMES.isdisjoint(parts) or max(map(len, parts)) > 240 or "\\" in path or "\0" in path:
        raise ValueError(f"{path!r} is not a path inside the dump store")
    return path

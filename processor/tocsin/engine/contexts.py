"""What the engine shows an action's pure half."""

from collections.abc import Callable
from typing import Any

import msgspec

from tocsin.engine.outputs import Address, Fired, Outputs
from tocsin.errors import RunError
from tocsin.language.catalog import Catalog
from tocsin.plugin import Action, Capture, Firing


class ActionContext:
    """Serves all the actions of one firing, in turn."""

    def __init__(self, outputs: Outputs, make_firing: Callable[[], Firing]) -> None:
        self._outputs = outputs
        self._make_firing = make_firing
        self._firing: Firing | None = None
        self._action = ""
        self._effects: list[tuple[Address, Any]] = []

    @property
    def firing(self) -> Firing:
        # Made on demand: a rule that only counts would spend most of its time on the id.
        if self._firing is None:
            self._firing = self._make_firing()
        return self._firing

    def run(self, action: Action, method: Callable[..., None], *arguments: Any) -> None:
        self._action = action.name
        try:
            method(*arguments, self)
        except (Exception, SystemExit) as error:
            plugin = type(action).__module__
            raise RunError(f"{action.name} (plugin {plugin}) failed in rule {self.firing.rule}: {error!r}") from error

    def publish(self, listed: bool) -> None:
        if listed or self._effects:
            self._outputs.firings.append(Fired(self.firing, self._effects, listed))

    def annotate(self, name: str, text: str) -> None:
        self.firing.annotations[_text(str(name))] = _text(str(text))

    def emit(self, target: str, payload: Any) -> None:
        # Through JSON now, so that a payload is the same with and without Kafka between.
        self._effects.append((Address(self._action, _text(target)), msgspec.json.decode(msgspec.json.encode(payload))))

    def write_file(self, path: str, content: bytes | Capture) -> None:
        if not isinstance(content, bytes | Capture):
            raise TypeError(f"a file holds bytes or a Capture, not {type(content).__name__}")
        self._outputs.files[_inside(path)] = content

    def remove_file(self, path: str) -> None:
        self._outputs.files[_inside(path)] = None


def installed_action(catalog: Catalog, name: str, firing: Firing) -> Action:
    """The action that left a memo, which may be gone from the plan."""
    if name.upper() not in catalog.actions:
        raise RunError(f"rule {firing.rule} has unfinished work for the action {name}: install its plugin again")
    return catalog.actions[name.upper()]


def _text(text: str) -> str:
    """Raises for what isn't text or couldn't be saved, here where the plugin can still be named."""
    return str.encode(text).decode()


def _inside(path: str) -> str:
    if any(part in ("", ".", "..") or len(part.encode()) > 240 for part in path.split("/")) or {
        "\\",
        "\0",
    } & set(path):
        raise ValueError(f"{path!r} is not a path inside the dump store")
    return path

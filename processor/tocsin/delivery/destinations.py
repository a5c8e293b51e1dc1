"""Finds the destination of each effect."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tocsin.delivery.attempts import Attempt
from tocsin.engine.outputs import Address
from tocsin.errors import UsageError
from tocsin.files.store import FolderStore
from tocsin.language.plan import Plan
from tocsin.plugin import Destination, Firing, Reject, Sink, did_you_mean

STORE = Address("dump store", "")
"""The destination of files."""


@dataclass
class Destinations:
    """It is the `Services` that actions see."""

    plan: Plan
    app: str
    store: FolderStore
    sinks: Mapping[str, Sink]
    environment: Mapping[str, str] = field(repr=False)

    def __post_init__(self) -> None:
        """Connects all that the plan names, so that a mistake shows now and not at the first alert."""
        self._connected: dict[Address, Destination] = {}
        for rule in self.plan.rules:
            for step in rule.steps:
                try:
                    if step.needs.target is not None:
                        self._of(Address(step.action.name, step.needs.target))
                except Reject as error:
                    raise UsageError(f"rule {rule.name}: {error}") from None

    def attempt(self, address: Address, firing: Firing, payload: Any) -> Attempt:
        return Attempt(
            address,
            f"firing {firing.id} of {firing.rule}",
            lambda: self._of(address).deliver(firing, payload),
        )

    def _of(self, address: Address) -> Destination:
        """Raises Reject: an effect may outlive its sink or its plugin."""
        if address not in self._connected:
            action = self.plan.catalog.actions.get(address.action.upper())
            if action is None:
                raise Reject(f"no plugin has the action {address.action}")
            try:
                self._connected[address] = action.connect(address.target, self)
            except ValueError as error:
                raise Reject(str(error)) from None
        return self._connected[address]

    def sink(self, name: str) -> Sink:
        if name not in self.sinks:
            hint = did_you_mean(name, self.sinks) or f"define [sinks.{name}] in the settings file"
            raise ValueError(f"there is no sink {name!r}: {hint}")
        return self.sinks[name]

    def address(self, path: str) -> str:
        return self.store.address(path)

"""Finds the destination of each effect."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tocsin.common.errors import UsageError
from tocsin.delivery.outbox.cursor import PRIORITIES
from tocsin.delivery.policy.policy import DeliveryPolicy
from tocsin.delivery.sending.links import Links
from tocsin.delivery.sending.threads import NoThreads, Threads
from tocsin.engine.outputs import Address
from tocsin.files.dumps.store import Store
from tocsin.language.catalog import Catalog
from tocsin.language.model.plan import Plan
from tocsin.plugin import Destination, Firing, Pager, RateLimit, Reject, Sink, did_you_mean

STORE = Address("dump store", "")
"""The destination of files."""


@dataclass(repr=False)
class Destinations:
    """It is the `Services` that actions see."""

    catalog: Catalog
    app: str
    store: Store
    sinks: Mapping[str, Sink]
    environment: Mapping[str, str] = field(default_factory=dict)
    limits: Mapping[str, RateLimit] = field(default_factory=dict)
    kafka: Mapping[str, Any] = field(default_factory=dict)
    links: Links = field(default_factory=Links)
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The present name of each sink that had another, by that other. What is addressed to either goes to it."""
    concurrencies: Mapping[str, int] = field(default_factory=dict)
    policy: DeliveryPolicy = field(default_factory=DeliveryPolicy)

    def __post_init__(self) -> None:
        self._connected: dict[Address, Destination] = {}
        self._attached: set[str] = set()
        self._threads: dict[Address, Threads] = {}

    def connect_all(self, plan: Plan) -> None:
        """So that a mistake shows now and not at the first alert."""
        for rule in plan.rules:
            for step in rule.steps:
                try:
                    if step.needs.target is not None:
                        self._of(Address(step.action.name, step.needs.target))
                except Reject as error:
                    raise UsageError(f"rule {rule.name}: {error}") from None

    def provide(self, address: Address, destination: Destination) -> None:
        """One that is a runner's own, and no action's."""
        self._connected[address] = destination

    def deliver(self, address: Address, firing: Firing, payload: Any) -> None:
        self.policy.authorise(address, firing, payload)
        self._of(address).deliver(firing, payload)

    def pager(self, address: Address) -> Pager | None:
        try:
            destination = self._of(address)
        except Reject:  # Each effect will be set aside, with the reason.
            return None
        return destination if isinstance(destination, Pager) else None

    def priority(self, address: Address, payload: Any) -> int:
        """Of the effects that wait for a destination, those with the highest go first."""
        pager = self.pager(address)
        return 0 if pager is None or pager.keeps_order else max(0, min(pager.urgency(payload), PRIORITIES - 1))

    def threads(self, address: Address) -> Threads | NoThreads:
        """Those on which the destination is called. A sink's names share them."""
        pager = self.pager(address)
        if self.store.is_local if address == STORE else pager and pager.is_local:
            return NoThreads()
        shared = address._replace(target=self.renamed.get(address.target, address.target))
        return self._threads.setdefault(shared, Threads(str(shared), pager.most_at_once if pager else 1))

    def _of(self, address: Address) -> Destination:
        """Raises Reject: an effect may outlive its sink or its plugin."""
        if address not in self._connected:
            action = self.catalog.actions.get(address.action.upper())
            if action is None:
                raise Reject(f"no plugin has the action {address.action}")
            try:
                self._connected[address] = action.connect(address.target, self)
            except ValueError as error:
                raise Reject(str(error)) from None
            except Exception as error:
                raise Reject(f"{action.name} (plugin {type(action).__module__}) failed to connect: {error!r}") from None
        return self._connected[address]

    @property
    def sink_names(self) -> list[str]:
        """All that an effect may be addressed to, earlier names included."""
        return sorted([*self.sinks, *self.renamed])

    def sink(self, name: str) -> Sink:
        name = self.renamed.get(name, name)
        if name not in self.sinks:
            hint = did_you_mean(name, self.sinks) or f"define [sinks.{name}] in the settings file"
            raise ValueError(f"there is no sink {name!r}: {hint}")
        if name not in self._attached:
            try:
                self.sinks[name].attach(self)
            except ValueError as error:
                raise ValueError(f"[sinks.{name}]: {error}") from None
            self._attached.add(name)
        return self.sinks[name]

    def limit(self, sink: str) -> RateLimit | None:
        return self.limits.get(self.renamed.get(sink, sink))

    def concurrency(self, sink: str) -> int:
        return self.concurrencies.get(self.renamed.get(sink, sink), 1)

    def address(self, path: str) -> str:
        return self.store.address(path)

    def link(self, path: str, sink: str | None = None) -> str | None:
        return self.links.to(self.store, self.app, path, sink and self.renamed.get(sink, sink))

"""Finds the destination of each effect, and connects to it at its first use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import call
from typing import Any

from tocsin.common.errors import UsageError
from tocsin.delivery.outbox.cursor import PRIORITIES
from tocsin.delivery.policy.policy import DeliveryPolicy
from tocsin.delivery.policy.routes import Routes
from tocsin.delivery.sending.links import Links
from tocsin.delivery.sending.threads import Submit, Threads
from tocsin.engine.outputs import Address
from tocsin.files.dumps.store import Store
from tocsin.language.catalog import Catalog
from tocsin.language.model.plan import Plan
from tocsin.plugin import Destination, Firing, Pager, RateLimit, Reject, Sink, did_you_mean

STORE = Address("dump store", "")
"""Files are addressed to this destination."""


@dataclass(repr=False)
class Destinations:
    """This holds an app's sinks, dump store and delivery policy. It is also the `Services` that actions see."""

    catalog: Catalog
    app: str
    store: Store
    sinks: Mapping[str, Sink]
    environment: Mapping[str, str] = field(default_factory=dict)
    limits: Mapping[str, RateLimit] = field(default_factory=dict)
    kafka: Mapping[str, Any] = field(default_factory=dict)
    links: Links = field(default_factory=Links)
    renamed: Mapping[str, str] = field(default_factory=dict)
    """This maps a sink's earlier names to its present one. What is addressed to either goes to that sink."""
    concurrencies: Mapping[str, int] = field(default_factory=dict)
    policy: DeliveryPolicy = field(default_factory=DeliveryPolicy)
    routes: Routes = field(default_factory=Routes.none)

    def __post_init__(self) -> None:
        self._connected: dict[Address, Destination] = {}
        self._attached: set[str] = set()
        self._threads: dict[Address, Threads] = {}

    def connect_all(self, plan: Plan) -> None:
        """Connects every action of the plan, so that a mistake raises UsageError now and not at the first alert."""
        for rule in plan.rules:
            for step in rule.steps:
                try:
                    if step.needs.target is not None:
                        self._of(Address(step.action.name, step.needs.target))
                except Reject as error:
                    raise UsageError(f"rule {rule.name}: {error}") from None

    def provide(self, address: Address, destination: Destination) -> None:
        """Adds a destination that belongs to a runner, and not to an action."""
        self._connected[address] = destination

    def deliver(self, address: Address, firing: Firing, payload: Any) -> None:
        """Makes one try at an effect, and blocks until it is over. Raises Retry, Reject or the plugin's own error."""
        self.policy.authorise(address, firing, payload)
        self._of(address).deliver(firing, payload)

    def pager(self, address: Address) -> Pager | None:
        """Returns the destination if it is a pager, which is one whose alerts are limited and followed up."""
        try:
            destination = self._of(address)
        except Reject:  # Each effect will be set aside, with the reason.
            return None
        return destination if isinstance(destination, Pager) else None

    def priority(self, address: Address, payload: Any) -> int:
        """Returns an effect's priority. Of the effects that wait for a destination, those with the highest go first."""
        pager = self.pager(address)
        return 0 if pager is None or pager.keeps_order else max(0, min(pager.urgency(payload), PRIORITIES - 1))

    def submitter(self, address: Address) -> Submit:
        """Returns the function that starts a try at the destination. All the names of one sink share its threads."""
        pager = self.pager(address)
        is_local = self.store.is_local if address == STORE else pager and pager.is_local
        if is_local:  # Waking another thread and hearing back would cost more than the call.
            return call
        shared = address._replace(target=self.renamed.get(address.target, address.target))
        return self._threads.setdefault(shared, Threads(str(shared), pager.most_at_once if pager else 1)).submit

    def _of(self, address: Address) -> Destination:
        """Returns the connected destination. Raises Reject if there is none, as an effect may outlive its sink or
        plugin.
        """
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
        """Returns every name that an effect may be addressed to, earlier names included."""
        return sorted([*self.sinks, *self.renamed])

    def sink(self, name: str) -> Sink:
        """Returns a sink, which is attached at its first use. Raises ValueError if it is unknown or wrongly set up."""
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

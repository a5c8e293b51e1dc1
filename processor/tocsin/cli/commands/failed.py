"""`tocsin failed` works on the failed list, which holds the deliveries that were given up."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, group, with_settings
from tocsin.common.errors import RunError, UsageError
from tocsin.plugin import format_time

if TYPE_CHECKING:
    from tocsin.kafka.records.failures import Failed, FailedList

commands = group("failed", "List, retry or drop the alerts and commands that failed.")

Ids = Annotated[list[str] | None, Argument(metavar="[ID]...", help="Firings' ids, as the list shows them.")]
Target = Annotated[
    str | None, Option("--to", metavar="NAME", help="Only those for this sink, or the commands of STREAM.RULE.")
]
Everything = Annotated[bool, Option("--all", help="All that are on the list.")]


@commands.command("list")
@with_settings
def list_failed(settings: Settings, to: Target = None, as_json: AsJson = False) -> None:
    """Print the failed list, oldest first."""
    _, entries = _choose(settings, None, to, everything=True)
    if as_json:
        printing.print_json(
            {"id": e.subject, "time": format_time(e.time), **e.address._asdict(), "reason": e.reason}
            | {"firing": e.firing and e.firing.to_json(), "payload": e.payload}
            for e in entries
        )
    else:
        rows = [[printing.to_the_second(e.time), e.subject, str(e.address), _title(e), e.reason] for e in entries]
        printing.print_list(["set aside", "id", "to", "firing", "reason"], rows, "the failed list is empty")


@commands.command()
@with_settings
def retry(settings: Settings, ids: Ids = None, to: Target = None, everything: Everything = False) -> None:
    """Send them again, from here. Those that go through leave the list."""
    from tocsin.bootstrap.destinations import open_destinations, try_once
    from tocsin.delivery.policy.deployed_actions import DeployedActions

    failures, entries = _choose(settings, ids, to, everything)
    destinations, left = open_destinations(settings, load_catalog(), settings.names.app), 0
    deployed = DeployedActions(*settings.open_app(), destinations.catalog)
    # A page for an alert that is over would never be resolved, and an old form would undo a later one.
    outdated = failures.outdated(
        [e for e in entries if e.firing and e.firing.is_open and destinations.pager(e.address)]
    )
    for entry in entries:
        reason, outcome = None, "sent"
        if how := outdated.get((entry.address, entry.subject)):
            outcome = f"dropped, since the alert has {how}"
        elif not entry.has_effect:
            reason = "its action failed before it had made anything to send, so it can only be dropped"
        elif entry.firing:
            reason = try_once(partial(deployed.require, entry.address, entry.firing.rule, entry.payload))
            reason = reason or try_once(partial(destinations.deliver, entry.address, entry.firing, entry.payload))
        else:
            reason = "a file can't be sent again"
        if reason is None:
            failures.close(entry)
        left += reason is not None
        printing.say(f"{entry.subject}  {entry.address}  {f'failed: {reason}' if reason else outcome}")
    if left:
        raise RunError(f"{left:,} of {len(entries):,} failed again, and stay on the list")


@commands.command()
@with_settings
def drop(settings: Settings, ids: Ids = None, to: Target = None, everything: Everything = False) -> None:
    """Take them off the list without sending them."""
    failures, entries = _choose(settings, ids, to, everything)
    for entry in entries:
        failures.close(entry)
        printing.say(f"{entry.subject}  {entry.address}  dropped")


def _choose(settings: Settings, ids: Ids, to: Target, everything: bool) -> "tuple[FailedList, list[Failed]]":
    """Returns the failed list, and those of its entries that the arguments select."""
    from tocsin.kafka.records.failures import FailedList

    if not (ids or to or everything):
        raise UsageError("say which: give ids, --to NAME or --all")
    failures = FailedList(*settings.open_app())
    entries = [e for e in failures.read() if to in (None, e.address.target) and (not ids or e.subject in ids)]
    if missing := set(ids or ()) - {entry.subject for entry in entries}:
        raise UsageError(f"{min(missing)} is not on the failed list")
    return failures, entries


def _title(entry: "Failed") -> str:
    firing = entry.firing
    return " ".join([firing.status, firing.rule, *map(str, firing.key.values())]) if firing else ""

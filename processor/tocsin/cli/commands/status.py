"""`tocsin status` prints how each of an app's partitions is doing."""

from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_settings


@with_settings
def status(settings: Settings, as_json: AsJson = False) -> None:
    """Show each partition's owner, lag and waiting deliveries."""
    from tocsin.operations.status import status_of

    found = status_of(*settings.open_app())
    if as_json:
        printing.print_json([found])
        return
    print(f"app {found.app}; plan {found.plan}; workers: {found.workers}")
    rows = []
    for each in found.partitions:
        lag = f"{sum(each.lag.values()):,}"
        waiting = ", ".join(f"{name}: {count:,}" for name, count in each.waiting.items())
        rows.append([str(each.partition), each.owner or "nobody", each.host or "", each.plan or "", lag, waiting])
    printing.print_table(["partition", "owner", "host", "plan", "lag", "to deliver"], rows)
    if found.warming is not None:
        printing.say(f"warming state from retained input; waiting for that: {', '.join(found.warming) or 'no rule'}")
    for trouble in found.troubles:
        printing.say(trouble)

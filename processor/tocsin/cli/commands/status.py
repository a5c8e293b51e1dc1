"""`tocsin status` prints how each of an app's partitions is doing."""

from typing import TYPE_CHECKING

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_app

if TYPE_CHECKING:
    from tocsin.api.app import App


@with_app
def status(app: "App", as_json: AsJson = False) -> None:
    """Show each partition's owner, lag and waiting deliveries."""
    found = app.status()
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

"""`tocsin sinks` sends a trial notice to a sink."""

import uuid
from functools import partial
from typing import Annotated

from typer import Argument

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import group, with_settings
from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.plugin import Firing, Notice

commands = group("sinks", "Try a sink out.")


@commands.command("test")
@with_settings
def try_sink(settings: Settings, name: Annotated[str, Argument(metavar="NAME", help="The sink's.")]) -> None:
    """Send one trial notice to a sink."""
    from tocsin.bootstrap.destinations import open_destinations, try_once

    app = settings.get("app") or "tocsin"
    try:
        sink = open_destinations(settings, load_catalog(), app).sink(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    id, labels = uuid.uuid4().hex, {"app": app, "rule": "trial", "severity": "info"}
    firing = Firing(id, id, "trial", "", {}, 0, wall(), "fired", {})
    notice = Notice(firing, app, f"A trial of the sink {name}, from Tocsin. Nothing is wrong.", "info", labels)
    if reason := try_once(partial(sink.send, notice)):
        raise RunError(f"{name} did not take the trial notice: {reason}")
    printing.say(f"{name} took the trial notice {id}")

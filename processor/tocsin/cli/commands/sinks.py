"""`tocsin sinks` sends a trial notice to a sink, or shows where a route would send an alert."""

import uuid
from functools import partial
from typing import Annotated

from typer import Argument, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings, load_settings, load_without_secrets
from tocsin.cli import printing
from tocsin.cli.arguments import AppName, Brokers, Config, group
from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.language.catalog import Catalog
from tocsin.plugin import Firing, Notice, did_you_mean, quote

commands = group("sinks", "Try a sink out.")


@commands.command("test")
def try_sink(
    name: Annotated[str, Argument(metavar="NAME", help="The sink's.")],
    labels: Annotated[
        list[str] | None,
        Option("--label", metavar="NAME=VALUE", help="Send nothing, and show where an alert with this label would go."),
    ] = None,
    brokers: Brokers = None,
    app: AppName = None,
    config: Config = None,
) -> None:
    """Send one trial notice to a sink. For a route, send nothing, and print the sinks that it would pick."""
    from tocsin.bootstrap.routes import routes_of

    catalog, settings = load_catalog(), load_without_secrets(config, app=app)
    routes, app_name = routes_of(settings, catalog), settings.get("app") or "tocsin"
    if not labels and name not in routes:
        _send_trial(load_settings(config, brokers=brokers, app=app), catalog, app_name, name)
        return
    if routes.present_name(name) not in (names := settings.sink_tables(catalog)):
        hint = did_you_mean(name, names) or f"there are {', '.join(names)}"
        raise UsageError(f"there is no sink {name!r}: {hint}")
    given = {"app": app_name, "severity": "critical"} | _parse_labels(labels or [], catalog)
    shown = " ".join(f"{label}={value}" for label, value in given.items())
    printing.say(f"an alert with {shown} would go to {', '.join(routes.choose(name, given))}. Nothing was sent")


def _parse_labels(arguments: list[str], catalog: Catalog) -> dict[str, str]:
    labels = {}
    for argument in arguments:
        label, equals, value = argument.partition("=")
        if not (label and equals) or label in labels:
            raise UsageError(f"--label takes NAME=VALUE, such as team=db, once for a name, and not {quote(argument)}")
        labels[label] = value
    levels = next(option.levels for option in catalog.actions["ALERT"].options if option.name == "severity")
    if labels.get("severity", levels[0]) not in levels:
        raise UsageError(f"there is no severity {quote(labels['severity'])}: the levels are {', '.join(levels)}")
    return labels


def _send_trial(settings: Settings, catalog: Catalog, app: str, name: str) -> None:
    from tocsin.bootstrap.destinations import open_destinations, try_once

    try:
        sink = open_destinations(settings, catalog, app).sink(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    id, labels = uuid.uuid4().hex, {"app": app, "rule": "trial", "severity": "info"}
    firing = Firing(id, id, "trial", "", {}, 0, wall(), "fired", {})
    notice = Notice(firing, app, f"A trial of the sink {name}, from Tocsin. Nothing is wrong.", "info", labels)
    if reason := try_once(partial(sink.send, notice)):
        raise RunError(f"{name} did not take the trial notice: {reason}")
    printing.say(f"{name} took the trial notice {id}")

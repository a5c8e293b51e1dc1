"""`tocsin dead-letters` lists the records that an app has refused, and retries them."""

import base64
from collections import Counter
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

from typer import Context, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings, load_settings
from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Brokers, Config, group, with_settings
from tocsin.common.errors import UsageError
from tocsin.plugin import MILLISECOND, TIME_MAX, format_time

_SHOWN_BYTES, _PRINTED_AT_ONCE = 200, 1000

commands = group("dead-letters", "List or retry the records that an app has refused.")
commands.info.no_args_is_help = False

DryRun = Annotated[bool, Option("--dry-run", help="Only count those that would be retried.")]


@commands.callback(invoke_without_command=True)
def dead_letters(
    context: Context, as_json: AsJson = False, brokers: Brokers = None, app: AppName = None, config: Config = None
) -> None:
    if context.invoked_subcommand is None:
        _list(load_settings(config, brokers=brokers, app=app), as_json)
    elif as_json or brokers or app or config:
        raise UsageError(f"give the options after {context.invoked_subcommand}")


@commands.command()
@with_settings
def retry(settings: Settings, dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Retry the messages that a stream could not read. Deploy the fix first. The workers judge each one once."""
    from tocsin.operations.dead_letters import Outcome, Retry

    opened, catalog = settings.open_app(), load_catalog()
    wanted, outcome = Retry(*opened, catalog), None if dry_run else Outcome()
    if wanted and not dry_run:
        wanted.request()
        outcome = wanted.wait()
    if outcome and outcome.passed_on:
        rest = Retry(*opened, catalog)
        rest.request()
        if last := rest.wait():  # It has also tried again all that the first round refused.
            out_of_reach = outcome.out_of_reach + last.out_of_reach
            outcome = Outcome(outcome.judged + last.judged, last.refused_again, out_of_reach)
    if as_json:
        told = asdict(outcome) if outcome else {}
        printing.print_json([{"retriable": len(wanted), **told, "left": dict(wanted.obstacles)}])
        return
    if outcome:
        printing.say(*(str(outcome).splitlines() if wanted else ["there are no dead letters to retry"]))
    else:
        when = "would be retried" if dry_run else "will be retried when a worker starts; the app has none now"
        printing.say(f"dead letters that {when}: {len(wanted):,}")
    for obstacle, count in wanted.obstacles.most_common():
        printing.say(f"left, since they {obstacle}: {count:,}")


def _list(settings: Settings, as_json: bool) -> None:
    from tocsin.operations.dead_letters import open_letters

    counts, found = Counter[str](), open_letters(*settings.open_app())
    while letters := [letter.fields for letter in islice(found, _PRINTED_AT_ONCE)]:
        counts.update(letter["stream"] for letter in letters)
        if as_json:
            printing.print_json(map(_as_json, letters))
        else:
            print("".join(map(_as_text, letters)), end="", flush=True)
    streams = ", ".join(f"{stream}: {count:,}" for stream, count in counts.most_common())
    printing.print_note(f"dead letters: {counts.total():,}" + (f" ({streams})" if streams else ""))


def _time(letter: dict[str, Any]) -> str | None:
    time = (letter["timestamp"] or -1) * MILLISECOND
    return format_time(time) if 0 <= time <= TIME_MAX else None


def _as_json(letter: dict[str, Any]) -> dict[str, Any]:
    shown = {name: letter[name] for name in ("stream", "reason", "topic", "partition", "offset", "size", "cut")}
    shown["time"] = _time(letter)
    for name in ("key", "value"):
        try:
            shown[name] = None if letter[name] is None else letter[name].decode()
        except UnicodeDecodeError:
            shown[f"{name}_base64"] = base64.b64encode(letter[name]).decode()
    return shown


def _as_text(letter: dict[str, Any]) -> str:
    place = "" if letter["offset"] is None else f" partition {letter['partition']} offset {letter['offset']}"
    lines = [f"{_time(letter) or '-'}  {letter['stream']}  {letter['topic']}{place}: {letter['reason']}"]
    for name in ("key", "value"):
        if (data := letter[name]) is not None and (data or not letter["cut"]):
            more = "..." if len(data) > _SHOWN_BYTES else ""
            lines.append(f"    {name:<5}  {data[:_SHOWN_BYTES].decode(errors='backslashreplace')}{more}")
    return "".join(f"{printing.escape(line)}\n" for line in lines)

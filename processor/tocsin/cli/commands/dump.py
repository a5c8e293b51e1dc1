"""`tocsin dump` lists the dumps in a store, and shows one as a table, JSON, CSV or a page."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tocsin.bootstrap.settings import load_settings
from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Config, group
from tocsin.common.errors import RunError, UsageError
from tocsin.plugin import Capture, Type, format_time, show, to_json

commands = group("dump", "List and show the records that DUMP has saved.")

_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]{0,256}+[-=+@\uff0d\uff1d\uff0b\uff20\s"])""")
_NOT_YET = "there is no dump at {}: it is written only once its last record has come, and RETENTION may have removed it"


@commands.command("list")
def list_dumps(
    place: Annotated[str | None, Argument(metavar="[URL]", help="A folder or URL, if not [dumps] url.")] = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Print the dumps in a store, oldest first."""
    from tocsin.bootstrap.destinations import open_store, store_url

    settings = load_settings(config, app=app)
    if place and "://" not in place and not Path(place).expanduser().is_dir():
        raise UsageError(f"there is no folder {place}")
    store = open_store(settings, place or store_url(settings), (app if place else settings.get("app")) or "")
    files = [
        {"written": printing.to_the_second(file.time), "bytes": file.size, "address": store.address(file.path)}
        for file in sorted(store.files(), key=lambda file: (file.time, file.path))
    ]
    if as_json:
        printing.print_json(files)
    else:
        rows = [list(map(str, file.values())) for file in files]
        printing.print_list(["written", "bytes", "address"], rows, f"there are no dumps in {store.address('')}")


@commands.command("show")
def show_dump(
    file: Annotated[str, Argument(metavar="FILE", help="A path, a store's URL, or an alert's link.")],
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page with charts and records instead.")
    ] = None,
    config: Config = None,
) -> None:
    """Print a dump's records."""
    if as_json + as_csv + bool(report) > 1:
        raise UsageError("give only one of --json, --csv and --report")
    dump = _read(file.removeprefix("file://"), config)
    firing = dump.firing
    key = "".join(f" {name}={show(value)}" for name, value in firing.key.items())
    state = "complete" if dump.complete else "incomplete"
    cause = f"rule {firing.rule} fired at {format_time(firing.time)}"
    heading = f"{len(dump.records):,} records of {dump.stream}{key}, {state}; {cause}"
    printing.print_note(printing.escape(heading))
    objects = (to_json(dump.fields, record[2:]) for record in dump.records)
    if report:
        from tocsin.backtest.report.of_dump import dump_report
        from tocsin.backtest.report.page import require_writable, write_page

        require_writable(report)
        write_page(report, dump_report(dump, file.partition("?")[0].rpartition("/")[2]))
    elif as_json:
        names, located = _coordinates(dump)
        named = (dict(zip((f"_{name}" for name in names), each, strict=True)) for each in located)
        printing.print_json([values | coordinates for values, coordinates in zip(objects, named, strict=True)])
    elif as_csv:
        _print_csv(dump, objects)
    else:
        _print_table(dump)


def _read(file: str, config: Path | None) -> Capture:
    """Reads a dump from a path, an HTTP link or an object store."""
    from tocsin.bootstrap.destinations import open_object_store
    from tocsin.files.dumps.container import read_dump
    from tocsin.files.inputs.opening import open_input

    if "://" not in file:
        with open_input(file) as opened:
            return read_dump(opened, file)
    if "/#dump?" in file:
        raise UsageError("that link opens the console: give the address that the notice has as dump")
    if file.startswith(("http://", "https://")):
        scheme, _, rest = file.partition("?")[0].partition("://")
        name = f"{scheme}://{rest.rpartition('@')[2]}"  # Without a signature or a password.
        return read_dump(BytesIO(_download(file, name)), name)
    folder, _, name = file.rpartition("/")
    try:
        return read_dump(BytesIO(open_object_store(load_settings(config), folder).read(name)), file)
    except FileNotFoundError:
        raise UsageError(_NOT_YET.format(file)) from None


def _download(link: str, name: str) -> bytes:
    """Fetches a link. Errors show `name`, since the link may hold a secret."""
    import httpx

    try:
        response = httpx.get(link, follow_redirects=True, timeout=30)
    except httpx.InvalidURL:
        raise UsageError(f"{name} is not a URL") from None
    except httpx.HTTPError as error:
        raise RunError(f"can't fetch {name}: {type(error).__name__}") from None
    if response.status_code == 404:
        raise UsageError(_NOT_YET.format(name))
    if not response.is_success:
        hint = ": the link may have expired, or been cut for want of quotes" if response.is_client_error else ""
        raise RunError(f"{name} answered {response.status_code}{hint}")
    return response.content


def _coordinates(dump: Capture) -> tuple[Sequence[str], Sequence[Sequence[int | None]]]:
    """Returns the names and each record's values of the partition and offset. A dump that has none shows none."""
    if any(offset is not None for _, offset in dump.coordinates):
        return ("partition", "offset"), dump.coordinates
    return (), [()] * len(dump.records)


def _print_table(dump: Capture) -> None:
    """Prints the records with `>` at the one that fired. A firing with no record here has a line of its own."""
    from tocsin.files.dumps.container import condition_in
    from tocsin.files.dumps.firing_place import place_of_firing
    from tocsin.files.dumps.spelling import speller

    if condition := condition_in(dump).text:
        printing.print_note(printing.escape(condition))
    names, located = _coordinates(dump)
    header = ["", "index", "time", *(field.name for field in dump.fields), *names]
    spellers, rows = list(map(speller, dump.fields)), []
    for (time, index, *values), coordinates in zip(dump.records, located, strict=True):
        cells = ("null" if value is None else spell(value) for spell, value in zip(spellers, values, strict=True))
        rows.append(["", str(index), format_time(time), *cells, *map(show, coordinates)])
    place = place_of_firing(dump)
    if not place.is_record:
        rows.insert(place.before, ["", "fired", format_time(dump.firing.time), *[""] * (len(header) - 3)])
    rows[place.before][0] = ">"
    printing.print_table(header, rows)


def _print_csv(dump: Capture, objects: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout)
    names = ([f"{f.name}[{n}]" for n in range(f.length)] if f.length else [f.name] for f in dump.fields)
    last, located = _coordinates(dump)
    header = [_as_text(name) for group in names for name in group]
    writer.writerow(["_time", "_index", *header, *(f"_{name}" for name in last)])
    for (time, index, *_), values, coordinates in zip(dump.records, objects, located, strict=True):
        cells = [
            _cell(item, field.type)
            for field, value in zip(dump.fields, values.values(), strict=True)
            for item in (value if field.length else [value])
        ]
        writer.writerow([format_time(time), index, *cells, *coordinates])


def _cell(value: Any, type: Type) -> str:
    if value is None:
        return ""
    return _as_text(value) if type is Type.STRING else show(value)


def _as_text(text: str) -> str:
    """Puts a quote before what a spreadsheet would run as a formula, also after another separator."""
    return _FORMULA.sub("\\g<1>'", text)

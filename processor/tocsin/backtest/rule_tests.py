"""`tocsin test` runs here. A test is a few input records, and the firings that they should cause."""

import logging
import math
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from tocsin.backtest.files import FileHistory
from tocsin.backtest.history import Period, QuietSummary, Trial
from tocsin.backtest.wording import spell_key, spell_value
from tocsin.common.errors import RunError, UsageError
from tocsin.files.inputs.parts.file_set import FileSet
from tocsin.files.inputs.tables import Files
from tocsin.language.model.plan import Plan
from tocsin.plugin import Firing, Status, did_you_mean, format_time, parse_time, path_name, show

MOST_BYTES = 16 * 2**20
_MOST_EXPECTED = 500


class Expected(msgspec.Struct, forbid_unknown_fields=True):
    """This describes one expected firing. What isn't given may be anything."""

    rule: str
    status: Status | None = None
    time: Any = None
    key: Any = None
    index: int | None = None
    record: dict[str, Any] = {}
    null: list[str] = []
    """These fields must be NULL, which TOML can't write."""
    message: str | None = None
    severity: str | None = None


_InputAt = Callable[[Sequence[str]], FileSet]


class FromFile(msgspec.Struct, forbid_unknown_fields=True):
    file: str | list[str]
    """This is a file, a folder, a glob or a URL, or several of them."""


class Case(msgspec.Struct, forbid_unknown_fields=True):
    """A case is one [[test]] of a file."""

    name: str
    input: dict[str, str | FromFile]
    expect: list[Expected]
    set: dict[str, str | int | float | bool] = {}
    rules: list[str] | None = None
    until: Any = None
    bad_records: int = 0


class Suite(msgspec.Struct, forbid_unknown_fields=True):
    """A suite is one TOML file of tests."""

    plan: str
    test: list[Case]
    input: dict[str, str | FromFile] = {}
    """This input is for all the tests."""


def read_suite(path: Path) -> Suite:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path} is over {MOST_BYTES // 2**20} MiB: keep its records in files of their own")
        suite = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Suite)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None
    if not suite.test:
        raise UsageError(f"{path} has no [[test]]")
    return suite


def run_case(case: Case, suite: Suite, file_set: _InputAt, plan: Plan, own_files: Mapping[str, FileSet]) -> list[str]:
    """Runs a test, and returns the differences from what it expects. Raises UsageError if it makes no sense.

    `file_set` returns the input in the places that the suite's file names.
    """
    inputs, rules = suite.input | case.input, {rule.name for rule in plan.rules if rule.leaves_firing}
    _require_known(inputs, [source.name for source in plan.declared], "the plan declares no stream")
    _require_known(case.rules or (), rules, "the plan has no rule that fires called")
    _require_known([e.rule for e in case.expect], case.rules or rules, "no firing is looked at of a rule")
    if len(case.expect) > _MOST_EXPECTED:
        raise UsageError(f"a test expects at most {_MOST_EXPECTED} firings")
    wanted = [_wanted(expected, plan) for expected in case.expect]
    until = None if case.until is None else _time(case.until)
    firings, bad, warnings = _replay(plan, inputs, own_files, file_set, until)
    firings = [firing for firing in firings if case.rules is None or firing.rule in case.rules]
    problems = list(_differences(wanted, firings))
    if len(bad) != case.bad_records:
        problems += [f"bad records: expected {case.bad_records}, got {len(bad)}", *(f"  {line}" for line in bad[:5])]
    return problems and [*problems, *(f"warning: {warning}" for warning in warnings)]


def _require_known(names: Any, known: Any, message: str) -> None:
    for name in (name for name in names if name not in known):
        raise UsageError(f"{message} {name}: {did_you_mean(name, known) or 'there are ' + ', '.join(sorted(known))}")


def _replay(
    plan: Plan,
    inputs: Mapping[str, str | FromFile],
    own: Mapping[str, FileSet],
    file_set: _InputAt,
    until: int | None,
) -> tuple[list[Firing], list[str], list[str]]:
    """Returns the firings, the bad records and the warnings that were logged."""
    firings: list[Firing] = []
    bad: list[str] = []
    with TemporaryDirectory(prefix="tocsin-") as scratch, _held_back() as logged:
        paths = dict(own)
        for name, given in inputs.items():
            if isinstance(given, FromFile):
                paths[name] = file_set([given.file] if isinstance(given.file, str) else given.file)
            else:
                path = Path(scratch, path_name(name))
                path.write_text("\n".join(map(str.lstrip, given.splitlines())) + "\n", encoding="utf-8")
                paths[name] = FileSet.of(str(path))

        def plain(text: str) -> str:
            return text.replace(f"{scratch}/", "input.")

        def keep(letter: dict[str, Any]) -> None:
            bad.append(plain(f"{letter['file']}:{letter['line']}: {letter['reason']}"))

        trial = Trial(plan, Files(paths, set(inputs)))
        try:
            for _, outputs in FileHistory(Period(), idle_until=until).replay([trial], QuietSummary(), keep):
                firings += [fired.firing for fired in outputs.firings]
                bad += [f"{r.stream} refused a record of {format_time(r.time)}: {r.reason}" for r in outputs.refused]
        except (UsageError, RunError) as error:
            raise type(error)(plain(str(error))) from None
    return firings, bad, [plain(record.getMessage()) for record in logged]


@contextmanager
def _held_back() -> Iterator[list[logging.LogRecord]]:
    """Collects the readers' warnings, which matter only if a test fails: it may leave out columns on purpose."""
    logger, handler = logging.getLogger("tocsin.files"), BufferingHandler(100)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def _time(value: Any) -> int:
    try:
        return parse_time(value.isoformat() if isinstance(value, date) else str(value))
    except ValueError as error:
        raise UsageError(str(error)) from None


Fields = dict[str, Any]
"""This is a firing, or what is expected of one, made flat: `rule`, `time`, `key.device`, `record.temp` and so on."""


def _wanted(expected: Expected, plan: Plan) -> Fields:
    streams = [rule.stream for rule in plan.rules if rule.name == expected.rule]
    key_fields = list(dict.fromkeys(name for stream in streams for name in stream.keys))
    key = {} if expected.key is None else expected.key
    if not isinstance(key, dict):
        if len(key_fields) != 1:
            raise UsageError(f"the key of {expected.rule} has the fields {key_fields}: write key = {{ name = value }}")
        key = {key_fields[0]: key}
    names = {field.name for stream in streams for field in stream.fields}
    record = _undotted(expected.record, names) | dict.fromkeys(expected.null)
    _require_known(key, key_fields, f"the key of {expected.rule} has no field")
    _require_known(record, names, f"the stream of {expected.rule} has no field")
    time = None if expected.time is None else format_time(_time(expected.time))
    own = {"rule": expected.rule, "status": expected.status, "time": time, "index": expected.index}
    if expected.severity and not any(s.level for rule in plan.rules if rule.name == expected.rule for s in rule.steps):
        raise UsageError(f"the SEVERITY of {expected.rule} is no expression, so its firings record none")
    own |= {"message": expected.message, "severity": expected.severity}
    given = {name: value for name, value in own.items() if value is not None}
    masked_keys = {name for stream in streams for name in stream.masked_keys}
    masked_names = {name for stream in streams for name in stream.masked_names}
    hide = plan.masker.pseudonym
    key = {name: hide(_plain(value)) if name in masked_keys else value for name, value in key.items()}
    record = {name: hide(_plain(value)) if name in masked_names else value for name, value in record.items()}
    return given | _prefixed(key, record)


def _undotted(record: Mapping[str, Any], names: set[str]) -> Fields:
    """Returns the record with each `step.field` under that whole name, where TOML has made a table of the step."""
    found: Fields = {}
    for name, value in record.items():
        is_step = name not in names and isinstance(value, dict)
        found |= {f"{name}.{field}": inner for field, inner in value.items()} if is_step else {name: value}
    return found


def _fields(firing: Firing) -> Fields:
    own = {"rule": firing.rule, "status": firing.status, "time": format_time(firing.time), "index": firing.index}
    notes = {name: firing.annotations.get(name) for name in ("message", "severity")}
    return own | notes | _prefixed(firing.key, firing.record)


def _prefixed(key: Mapping[str, Any], record: Mapping[str, Any]) -> Fields:
    parts = (("key", key), ("record", record))
    return {f"{part}.{name}": _plain(value) for part, values in parts for name, value in values.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return format_time(_time(value)) if isinstance(value, datetime) else value


def _agrees(wanted: Any, got: Any) -> bool:
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(_agrees, wanted, got))
    if isinstance(wanted, bool) != isinstance(got, bool):
        return False
    with suppress(TypeError):
        if float in (type(wanted), type(got)):
            return math.isclose(wanted, got, rel_tol=1e-9)
    return bool(wanted == got)


def _differences(wanted: Sequence[Fields], firings: Sequence[Firing]) -> Iterator[str]:
    """Yields the lines of a diff, in which order doesn't count.

    An expectation that nothing meets is compared with the nearest firing of its rule.
    """
    got = [_fields(firing) for firing in firings]

    def wrong(w: int, g: int) -> list[str]:
        return [name for name, value in wanted[w].items() if not _agrees(value, got[g].get(name))]

    owners = _match([[g for g in range(len(got)) if not wrong(w, g)] for w in range(len(wanted))])
    spare = [g for g in range(len(got)) if g not in owners]
    for w in sorted(set(range(len(wanted))) - set(owners.values())):
        alike = [g for g in spare if not {"rule", "status"} & set(wrong(w, g))]
        if not alike:
            yield f"missing:    {' '.join(f'{name}={show(value)}' for name, value in wanted[w].items())}"
            continue
        spare.remove(nearest := min(alike, key=lambda g: len(wrong(w, g))))
        yield f"different:  {_line(firings[nearest])}"
        for name in wrong(w, nearest):
            yield f"  {name}: expected {spell_value(wanted[w][name])}, got {spell_value(got[nearest].get(name))}"
    yield from (f"unexpected: {_line(firings[g])}" for g in spare[:20])
    if len(spare) > 20:
        yield f"and {len(spare) - 20:,} more"


def _match(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Maps as many firings as possible to an expectation each, so that a loose one can't take a strict one's."""
    owners: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for firing in sorted(candidates[wanted], key=owners.__contains__):
            if firing not in tried:
                tried.add(firing)
                if firing not in owners or place(owners[firing], tried):
                    owners[firing] = wanted
                    return True
        return False

    for wanted in range(len(candidates)):
        place(wanted, set())
    return owners


def _line(firing: Firing) -> str:
    return f"{format_time(firing.time)}  {firing.status}  {firing.rule}  {spell_key(firing.key | firing.record)}"

"""A plan's text is refused with a PlanError, or it compiles, runs and restores.

Only the engine runs, so no action is delivered, and no file or topic that a plan names is opened.
"""

import json
from contextlib import suppress
from decimal import Decimal
from functools import partial
from io import BytesIO
from random import Random

from tests.fuzz import plan_texts
from tests.support.driver import Driver, built_in
from tests.support.queried import Queried
from tocsin.cli.commands.check import _describe
from tocsin.engine.expressions.matching import compile_match
from tocsin.engine.tables.coefficients import Table
from tocsin.files.dumps.container import file_bytes, read_dump
from tocsin.kafka.inputs.formats import key_encoder
from tocsin.language.check.conditions import check_condition
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_stored, with_rules
from tocsin.language.errors import Mistake, PlanError
from tocsin.language.syntax.parser import parse_expression
from tocsin.plugin import SECOND, TIME_MAX, TIME_MIN, WHOLE_MAX, WHOLE_MIN, Capture, Type, to_datetime, to_json

_START = 1_750_000_000
_MOST_VALUES_A_RECORD = 20_000
"""A plan may ask for a million, and is then slow by its own wish. It is only checked."""
_VALUES = {
    Type.BIGINT: [0, 1, -1, 2, 7, 300, WHOLE_MAX, WHOLE_MIN],
    Type.DOUBLE: [0.0, 1.0, -0.5, 95.5, 1e308, -1e308, 5e-324],
    Type.RATIONAL: [(0, 1), (1, 3), (-7, 2), (WHOLE_MAX, 1), (1, WHOLE_MAX)],
    Type.DECIMAL: list(map(Decimal, ["0.00", "0.30", "-2", "9" * 38, "1e-37"])),
    Type.BOOLEAN: [True, False],
    Type.STRING: ["", "a", "b", "10.0.0.1", "10.0.0.0/8", "12", "(", "\0\u00df\U0001f600"],
    Type.TIMESTAMP: [_START * SECOND, 0, TIME_MIN, TIME_MAX],
}


def seeds():
    return [text.encode() for text in plan_texts.seeds()]


def mutate(data, random):
    return plan_texts.mutated(data.decode(errors="replace"), random).encode()


def run(data):
    text, _, sequel = data.decode(errors="replace").partition(plan_texts.SEQUEL)
    try:
        plan = check(text, built_in())
    except PlanError:
        return
    if _values_a_record(plan) > _MOST_VALUES_A_RECORD:
        return
    "".join(_describe(plan)).encode()
    random = Random(len(text))
    held = [source for source in plan.sources if source.can_repeat and _has_keys(plan, source)]
    tables = {s.name: Table([_row(s, random) for _ in range(3)], not s.oneshot) for s in held}
    lookups = {name: dict(_entry(table, n, random) for n in range(4)) for name, table in plan.tables.items()}
    driver = Driver(text, tables=tables, lookups=lookups)
    feed = partial(_feed, driver, [source for source in plan.sources if source not in held], random)
    feed(0)
    driver.restart()
    if sequel.startswith("RULE"):
        _store(driver, sequel)
    feed(6)
    if sequel.startswith("SELECT") and not held:
        _query(text, sequel, lookups, random)
    for source in plan.sources:
        if source not in held:
            driver.retire(_entry(source, 0, random)[0] if source.keys else (), source.name)
            driver.advance(_START + 7200, source.name)
    driver.finish().checkpoint()
    _write(driver)
    if sequel:
        _silence(driver, sequel)


def _values_a_record(plan):
    streams = [*plan.tables.values(), *(stream for flow in plan.stages for stream in flow.streams.values())]
    intervals = [stream.interval for stream in streams if stream.interval] or [1]
    return sum(column.width for stream in streams for column in stream.columns) * max(intervals) / min(intervals)


def _has_keys(plan, source):
    return any(flow.key_types for flow in plan.stages if source in flow.sources)


def _row(source, random):
    def value(field):
        if field.type.is_collection:
            items = [value(field.element) for _ in range(random.randrange(3))]
            return random.choice([None, *[items if field.type.is_list else dict(zip("ab", items, strict=False))] * 3])
        choices = _VALUES[field.type.widest]
        return random.choice(choices[:3] if field.name in source.keys else [None, *choices])

    return tuple([value(f) for _ in range(f.length)] if f.length else value(f) for f in source.fields)


def _entry(source, number, random):
    row = _row(source, random)
    key = tuple(row[place] for place in source.key_places)
    return (key[0] if len(key) == 1 else key or number), row


def _feed(driver, sources, random, start):
    for source in sources:
        rows = [list(_row(source, random)) for _ in range(6)]
        for n, row in enumerate(rows):
            if source.time_field is not None and random.random() < 0.9:
                row[source.time_field] = (_START + start + n + random.choice([0, 0, -3, 70])) * SECOND
            for place in (place for place, field in enumerate(source.fields) if field.type is Type.TIMESTAMP):
                row[place] = list(map(_moment, row[place])) if source.fields[place].length else _moment(row[place])
        driver.feed(rows, source.name)


def _moment(time):
    return None if time is None else to_datetime(time)


def _store(driver, text):
    try:
        plan = with_rules(driver.plan, [check_stored(driver.plan, text, built_in().actions)])
    except PlanError:
        return
    for origin in dict.fromkeys(origin for flow in plan.stages for origin in plan.origins(flow)):
        driver.engine.take_rules(origin, 1, plan)


def _query(plan, text, lookups, random):
    app = Queried(plan)
    try:
        reader = app.listen(text)
    except PlanError:
        return
    for start in (0, 6):
        _feed(app.driver, app.driver.plan.sources, random, start)
        app.read(app.records())
        for name, rows in lookups.items() if start else ():
            for key, row in rows.items():
                app.put(name, key, row)
        reader.read()
        _json(app.rows(text))


def _silence(driver, text):
    for firing in driver.firings[:1]:
        stream = driver.plan.streams[firing.stream]
        with suppress(Mistake):
            matches = compile_match(stream, check_condition(driver.plan, stream, parse_expression(text)))
            for same in (other for other in driver.firings if other.stream == firing.stream):
                matches(same)


def _write(driver):
    """All that a worker would send."""
    _json([firing.to_json() for firing in driver.firings])
    _json([payload for *_, payload in driver.effects])
    _json([letter.to_json() for letter in driver.dead_letters])
    for name, records in driver.streams.items():
        stream = driver.plan.streams[name]
        _json([to_json(stream.fields, list(row.values())) for _, row in records])
        if (output := driver.plan.outputs.get(name)) and not any(
            encoding and encoding.format.takes_schema for encoding in (output.format.value, output.format.key)
        ):
            encode = output.format.value.format.encoder(stream.fields)
            encode_key = key_encoder(stream, output.topic, output.format, {})
            for key, row in records:
                encode_key(key), encode(list(row.values()))
    for content in list(driver.files.values())[:3]:
        if isinstance(content, Capture):
            assert len(read_dump(BytesIO(file_bytes(content)), "dump").records) == len(content.records)


def _json(value):
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()

"""A dump's bytes, held against what fastavro writes; and which dumps are encoded at all."""

import io
import json
import random
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import fastavro
import pytest

from tocsin.backtest.out_folder import OutFolder
from tocsin.engine.outputs import Outputs
from tocsin.files.dumps.container import read_dump, write_dump
from tocsin.plugin import Capture, Field, Firing, Type
from tocsin.runner.commit.dump_weight import DumpWeight

FIRING = Firing("id", "id", "r", "s", {"k": "é"}, 0, 0, "fired", {})
WHOLE = [0, 1, -1, 63, 64, -64, -65, 2**31, 2**62, 2**63 - 1, -(2**63)]
VALUES = {
    Type.BYTE: [0, 255],
    Type.BIGINT: WHOLE,
    Type.TIMESTAMP: [0, -1, 1_700_000_000_000_001],
    Type.DOUBLE: [0.0, -0.0, 1.5, 1e308, 5e-324, 3],
    Type.FLOAT: [0.25, -8.0],
    Type.BOOLEAN: [True, False],
    Type.STRING: ["", "a\0b", "żółć 🔥", "x" * 64, "y" * 20_000],
    Type.DECIMAL: [Decimal("0.30"), Decimal("1E+3"), Decimal("-12.5")],
    Type.RATIONAL: [(2, 4), [-7, 3], (0, 5), (2**70, 2**69)],
}


def for_avro(value):
    match value:
        case Decimal():
            return format(value, "f")
        case [numerator, denominator]:
            ratio = Fraction(numerator, denominator)
            return {"numerator": ratio.numerator, "denominator": ratio.denominator}
    return value


@pytest.mark.parametrize("seed", range(30))
def test_a_dump_has_the_bytes_that_fastavro_writes(seed):
    chance = random.Random(seed)
    types = chance.choices(list(VALUES), k=chance.randint(0, 6))
    fields = [Field(f"f{n}", type, chance.choice([None, None, 1, 70])) for n, type in enumerate(types)]
    if any(field.type is Type.STRING and field.length == 70 for field in fields):
        fields = [replace(field, length=field.length and 2) for field in fields]
    records, expected = [], []
    for _ in range(chance.choice([0, 1, 90, 400])):
        time, index = chance.choice(VALUES[Type.TIMESTAMP]), chance.choice(WHOLE)
        partition, offset = chance.choice([(None, None), (0, 0), (7, 2**62)])
        record, named = [time, index], {"_time": time, "_index": index, "_partition": partition, "_offset": offset}
        for field in fields:
            items = chance.choices([None, *VALUES[field.type]], k=field.length or 1)
            record.append(items if field.length else items[0])
            named[field.name] = list(map(for_avro, items)) if field.length else for_avro(items[0])
        records.append(chance.choice([list, tuple])(record))
        expected.append(named)

    coordinates = [(named["_partition"], named["_offset"]) for named in expected]
    dump = write_dump(Capture(FIRING, "s", fields, records, True, coordinates=coordinates))
    metadata, theirs = fastavro.reader(io.BytesIO(dump)).metadata, io.BytesIO()
    own = {name: text for name, text in metadata.items() if name.startswith("tocsin.")}
    fastavro.writer(theirs, json.loads(metadata["avro.schema"]), expected, metadata=own, sync_marker=dump[-16:])
    assert dump == theirs.getvalue()


@pytest.mark.parametrize(
    ("field", "record"),
    [
        (Field("v", Type.BIGINT), [0, 0, 2**63]),
        (Field("v", Type.BIGINT), [0, 0, "1"]),
        (Field("v", Type.BIGINT), [None, 0, 1]),
        (Field("v", Type.BIGINT), [0, 0]),
        (Field("v", Type.BIGINT), [0, 0, 1, 2]),
        (Field("v", Type.DOUBLE), [0, 0, "x"]),
        (Field("v", Type.STRING), [0, 0, 1]),
        (Field("v", Type.STRING), [0, 0, "\ud800"]),
        (Field("v", Type.BIGINT, 2), [0, 0, [1]]),
        (Field("v", Type.BIGINT, 2), [0, 0, None]),
        (Field("v", Type.BIGINT, 2), [0, 0, ["x", 1]]),
        (Field("v", Type.RATIONAL), [0, 0, (2**64, 1)]),
    ],
)
def test_a_plugins_record_that_does_not_fit_its_fields_is_refused(field, record):
    with pytest.raises((TypeError, ValueError)):
        write_dump(Capture(FIRING, "s", [field], [record], True))


class Unread(list):
    def __iter__(self):
        raise AssertionError("a dump was read that a later one replaces")


def capture(value, kind=list, count=1):
    return Capture(FIRING, "s", [Field("v", Type.BIGINT)], kind([[0, 0, value]] * count), True)


def test_a_backtest_writes_only_the_first_and_the_last_dump_of_a_path(tmp_path):
    with OutFolder(tmp_path, SimpleNamespace(streams={}), streams=False) as out:
        for files in (
            {"kept": capture(1), "gone": capture(1)},
            {"kept": capture(2, Unread), "gone": capture(2, Unread)},
            {"kept": capture(3), "gone": None},
        ):
            out.add(Outputs(files=files))
    assert [path.name for path in (tmp_path / "dumps").iterdir()] == ["kept"]
    with (tmp_path / "dumps/kept").open("rb") as file:
        assert read_dump(file, "kept").records == [[0, 0, 3]]


def test_dumps_weigh_about_their_size_and_little_once_their_paths_have_been_written():
    weight, files, size = DumpWeight(), {}, len(write_dump(capture(2**62, count=1000)))
    for n in range(1, 11):
        files[f"key {n}"] = capture(2**62, Unread, 1000)
        assert n * size <= weight.of(files) <= 3 * n * size
    weight.note_commit(files)
    assert weight.of({}) == 0
    assert 0 < weight.of(files) < 2 * size

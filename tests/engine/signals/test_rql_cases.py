"""Plans and inputs, with what RetractorDB (commit 6dec187) computed for them.

It rounds FLOAT to 32 bits, and its dumps show NULL and missing history as zeros.
"""

import json
import math
import re
import struct
from fractions import Fraction

import pytest

from tests.support.command import ROOT
from tests.support.driver import built_in
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.tables import Files
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.plugin import Type
from tocsin.replay.files import replay

CASES = {case: json.loads(file.read_text()) for file in ROOT.glob("tests/rql-cases/*/*.json") for case in [file.parent]}
RAW_CODES = {"BYTE": "B", "INTEGER": "i", "UINT": "I", "FLOAT": "f", "DOUBLE": "d"}


def cases(wanted):
    return pytest.mark.parametrize("case", sorted(c for c in CASES if wanted(CASES[c])), ids=lambda case: case.name)


def run(case, text):
    plan = check(text, built_in())
    files = Files({source.name: str(case / source.file) for source in plan.sources})
    return plan, list(replay(plan, files, Summary(), plan.streams))


def dumps_in(outputs):
    return {path: content for batch in outputs for path, content in batch.files.items()}


def flat(fields, row):
    return [
        Fraction(*item) if field.type is Type.RATIONAL and item is not None else item
        for field, value in zip(fields, row, strict=True)
        for item in (value if field.length else [value])
    ]


def assert_alike(found, wanted, where):
    def alike(ours, theirs):
        if ours is None or theirs is None or isinstance(ours, str) or isinstance(theirs, int):
            return ours == theirs
        return math.isclose(ours, Fraction(theirs), rel_tol=1e-6, abs_tol=1e-9)

    assert list(map(len, found)) == list(map(len, wanted)), where
    for ours, theirs in zip(found, wanted, strict=True):
        assert all(map(alike, ours, theirs)), f"{where}: {ours} should be {theirs}"


def test_the_cases_are_there():
    assert len(CASES) >= 108


@cases(lambda expected: "error" in expected)
def test_a_plan_that_it_refuses_is_refused(case):
    with pytest.raises(PlanError):
        check((case / "plan.rql").read_text(), built_in())


@cases(lambda expected: "error" not in expected)
def test_streams_dumps_and_commands_are_the_same(case):
    text, expected = (case / "plan.rql").read_text(), CASES[case]
    plan, outputs = run(case, text)
    for name, wanted in expected["streams"].items():
        stream = plan.streams[name]
        assert stream.interval == Fraction(wanted["interval"])
        found = [flat(stream.fields, row) for batch in outputs for _, row in batch.records.get(name, ())]
        assert_alike(found, wanted["records"], name)
    dumps = {path.replace(".avro", ".tmp"): dump for path, dump in dumps_in(outputs).items()}
    assert dumps.keys() == expected["dumps"].keys()
    for name, dump in dumps.items():
        found = [[value or 0 for value in flat(dump.fields, record[2:])] for record in dump.records]
        assert_alike(found, expected["dumps"][name][dump.missing :], name)
    commands = re.findall(r"RULE (\w+) .* DO SYSTEM", text)
    fired = [fired.firing.rule for batch in outputs for fired in batch.firings]
    assert [rule for rule in fired if rule in commands] == expected["fired"]


@cases(lambda expected: expected.get("dumps"))
def test_a_raw_dump_has_the_same_bytes(case):
    text = re.sub(r"DUMP -?\d+ TO -?\d+", r"\g<0> FORMAT RAW", (case / "plan.rql").read_text())
    expected, wanted = CASES[case], {}
    for name, records in expected["dumps"].items():
        layout = "".join(RAW_CODES[type] for type in expected["streams"][name.partition("_")[0]]["types"])
        wanted[name] = b"".join(struct.pack(f"<{layout}", *record) for record in records)
    assert dumps_in(run(case, text)[1]) == wanted

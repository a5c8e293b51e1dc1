"""An app keeps the schema files that its plan names, so commands that take only --app work anywhere."""

import json

import pytest

from tests.support.messages import avro, record

PLAN = """DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' FORMAT AVRO SCHEMA 'v.avsc'
RULE high ON s WHEN v > 5 EACH DO ALERT 'log'
"""


@pytest.mark.long
def test_each_record_is_replayed_with_the_schema_that_it_was_read_with(app):
    app.plan(PLAN, partitions=1)
    for schema, value in ((record(v="long"), 6), (record(note="string", v="long"), 7)):
        (app.folder / "v.avsc").write_text(json.dumps(schema))
        app.send([("a", avro(schema, {"note": "new", "v": value}))])
        app.run_to_end()
    (app.folder / "v.avsc").unlink()

    assert "all 2 firings" in app.command("verify").output
    trial = app.command("rules", "install", "RULE any ON s WHEN v > 0 EACH DO ALERT 'log'", "--dry-run", "--json")
    assert [firing["record"]["v"] for firing in trial.objects] == [7]

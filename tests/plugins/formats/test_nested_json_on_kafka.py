"""Nested JSON on Kafka, from `feed` and `init` to `dead-letters`."""

import io
import json

import fastavro

SCHEMA = {"type": "record", "name": "Out", "fields": [{"name": "v", "type": "int"}, {"name": "site", "type": "string"}]}


def test_feed_writes_paths_and_headers_and_whole_messages_for_explode(app, kafka):
    app.plan(
        """
        DECLARE k STRING KEY, cost DECIMAL PATH 'a.cost', tries INTEGER HEADER 'x-tries', n BIGINT METADATA 'offset'
        STREAM flat TOPIC '$APP.flat'
        DECLARE gateway STRING KEY, site STRING HEADER, t TIMESTAMP, v BIGINT
        STREAM items TOPIC '$APP.in' EXPLODE 'items' TIME t
        SELECT v, site STREAM copy FROM items INTO TOPIC '$APP.out' FORMAT AVRO SCHEMA 'out.avsc'
        """,
        partitions=1,
    )
    kafka.create(f"{app.name}.flat")
    upload = {
        "gateway": "g",
        "site": "oslo",
        "t": 1_700_000_000,
        "items": [{"v": 1}, {"t": "x"}, {"v": 2**31}, {"v": 2}],
    }
    (app.folder / "items.jsonl").write_text(json.dumps(upload))
    (app.folder / "flat.csv").write_text("k,a.cost,tries,n\na,0.10,3,9\n")
    (app.folder / "out.avsc").write_text(json.dumps(SCHEMA))
    app.command("feed", "plan.rql", "--input", "flat=flat.csv", "--input", "items=items.jsonl")
    [flat] = kafka.read(f"{app.name}.flat")
    assert (flat.key(), flat.value(), flat.headers()) == (b"a", b'{"k":"a","a":{"cost":0.10}}', [("x-tries", b"3")])

    app.run_to_end()
    outputs = [fastavro.schemaless_reader(io.BytesIO(m.value()), SCHEMA) for m in kafka.read(app.output)]
    assert outputs == [{"v": 1, "site": "oslo"}, {"v": 2, "site": "oslo"}]
    item, output = app.command("dead-letters", "--json").objects
    assert item["reason"].startswith("item 1: field t: 'x' is not a time")
    assert (json.loads(item["value"]), item["offset"]) == (upload, 0)
    assert (output["stream"], json.loads(output["value"])["v"]) == ("copy", 2**31)
    assert "doesn't fit the Avro schema" in output["reason"]

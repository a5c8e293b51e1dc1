import csv
import io
import json

from tests.support.command import objects, tocsin, write

PLAN = """DECLARE "=text" STRING, n INTEGER STREAM s TOPIC 't' RULE r ON s WHEN n = 0 DO DUMP -20 TO 1"""


def test_dumps_are_listed_and_their_csv_holds_no_formula(tmp_path):
    texts = {
        "=1+1": "'=1+1",
        "+1": "'+1",
        "-1": "'-1",
        "@SUM(A1)": "'@SUM(A1)",
        " =1": "' =1",
        "\t=1": "'\t'=1",
        "a;=1": "a;'=1",
        'a\n"=1': "a\n'\"=1",
        "a-b, c = d": "a-b, c = d",
        None: "",
    }
    records = "".join(json.dumps({"=text": text, "n": n}) + "\n" for n, text in enumerate(texts, 1 - len(texts)))
    write(tmp_path, plan_rql=PLAN)
    tocsin(tmp_path, "run", "plan.rql", "--input", "s=-", stdin=records)
    [listed] = objects(tocsin(tmp_path, "dump", "list", "--json").stdout)
    dump = tmp_path / "dumps/plan/s_r_dump.avro"
    assert (listed["address"], listed["bytes"]) == (str(dump), dump.stat().st_size)

    header, *rows = csv.reader(io.StringIO(tocsin(tmp_path, "dump", "show", dump, "--csv").stdout))
    assert header == ["_time", "_index", "'=text", "n"]
    assert [row[2] for row in rows] == list(texts.values())
    assert rows[0] == ["1970-01-01T00:00:00Z", "0", "'=1+1", "-9"]


def test_the_table_marks_the_firing_in_a_dump_of_another_stream(tmp_path):
    plan = """DECLARE ts TIMESTAMP, k STRING KEY, price DECIMAL STREAM s TOPIC 't' TIME ts
    SELECT price STREAM dear FROM s WHERE price > 2 RULE dear ON dear WHEN price > 2.4 DO DUMP -2 TO 2 OF s
    INDEX seen ON s TTL 1m RULE silent ON seen WHEN expired DO DUMP -1 TO 1 OF s"""
    prices = [(0, "1"), (0, "2.50"), (0, "1"), (9, "1")]
    records = "".join(
        f'{{"ts": "2024-01-01T00:0{time}:00Z", "k": "{"ab"[time > 0]}", "price": "{price}"}}\n'
        for time, price in prices
    )
    write(tmp_path, plan_rql=plan)
    tocsin(tmp_path, "run", "plan.rql", "--input", "s=-", stdin=records)

    shown = tocsin(tmp_path, "dump", "show", "dumps/plan/a/dear_dear_dump.avro")
    assert "WHEN price > 2.4" in shown.stderr
    assert [(line[0], line.split()[-1]) for line in shown.stdout.splitlines()[1:]] == [
        *((" ", "1"), (">", "2.50"), (" ", "1")),
    ]
    shown = tocsin(tmp_path, "dump", "show", "dumps/plan/a/seen_silent_dump.avro")
    assert shown.stdout.splitlines()[-1].split() == [">", "fired", "2024-01-01T00:01:00Z"]

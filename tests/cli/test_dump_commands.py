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

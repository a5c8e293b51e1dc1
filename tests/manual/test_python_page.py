"""The examples of plans and results in the page on Python run, and its tables are those of the code."""

import inspect
import re
import time

import tocsin
from tests.support.manual import page, quoted, table

TEXT = page("python").read_text().partition("\n## App\n")[0]
EXAMPLES = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)


def test_the_examples_run(app, kafka, monkeypatch, capsys):
    monkeypatch.chdir(app.folder)
    kafka.create(app.input, 1)
    app.send([("pump-07", {"device": "pump-07", "ts": int(time.time()) * 1000, "temp": 87})])
    code = "\n".join(EXAMPLES).replace("TOPIC 'readings'", f"TOPIC '{app.input}'")
    names = {}
    exec(code.replace("127.0.0.1:9092", kafka.address), names)
    assert re.search(r"overheat +firing .* pump-07 +87", capsys.readouterr().out)
    assert (app.folder / "pumps.html").exists()
    listed = {name.partition("[")[0]: quoted(row[2]) for row in table("python", "attribute") for name in quoted(row[0])}
    for name in listed.keys() - {"streams"}:
        assert set(listed[name]) - {"LET"} <= set(getattr(names["result"], name).columns)


def test_every_argument_and_attribute_is_told_of():
    result = tocsin.Plan("DECLARE v DOUBLE STREAM s TOPIC 't'").backtest([{"v": 1}])
    names = [*inspect.signature(tocsin.Plan).parameters, *inspect.signature(tocsin.Plan.backtest).parameters]
    names += [name for each in (tocsin.Plan, tocsin.Table, result) for name in dir(each) if not name.startswith("_")]
    assert [name for name in names if name != "self" and not re.search(rf"`(\w+\.)?{name}\b", TEXT)] == []

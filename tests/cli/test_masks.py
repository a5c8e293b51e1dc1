"""MASK in the commands that read files."""

import json

from tests.language.test_masks import CARD, OTHER, PAYMENTS, PSEUDONYM, assert_hidden
from tests.support.command import objects, tocsin, write

PLAN = PAYMENTS + "RULE big ON s WHEN amount > 100 AND pin > 0 DO ALERT 'log', DUMP -1 TO 1"
CSV = f"""card,ts,shop,pin,amount
{CARD},2025-01-01T00:00:00Z,a,97531,5
{OTHER},2025-01-01T00:00:01Z,a,86420,500
{CARD},{OTHER},a,97531,5
{CARD},2025-01-01T00:00:02Z,b,97531,700
{CARD},2025-01-01T00:00:03Z,b,97531 or so,{OTHER}x
"""


def test_a_backtest_with_its_folder_report_and_incidents(tmp_path):
    incidents = f"key,start,end\n{CARD},2025-01-01T00:00:02Z,2025-01-01T00:00:03Z\n"
    write(tmp_path, plan_rql=PLAN, s_csv=CSV, incidents_csv=incidents)
    arguments = "--input", "s=s.csv", "--out", "out", "--streams", "--report", "r.html", "--incidents", "incidents.csv"
    done = tocsin(tmp_path, "backtest", "plan.rql", *arguments, "--json")
    [totals] = [each for each in objects(done.stdout) if each.get("kind") == "totals"]
    assert (totals["firings"], totals["keys"], totals["caught"]) == (2, 2, 1)
    assert "s.csv:4: the time is over a day after" in done.stderr
    assert "s.csv:6: the value is not a BIGINT" in done.stderr
    files = [path for path in [tmp_path / "r.html", *(tmp_path / "out").rglob("*")] if path.is_file()]
    assert {"dead-letters.jsonl", "s.jsonl", "firings.jsonl"} <= {path.name for path in files}
    assert_hidden([done.stdout, done.stderr, files, *(path.read_bytes() for path in files)])
    assert "700" in (tmp_path / "r.html").read_text()


def test_explain_and_rule_tests_take_the_real_key(tmp_path):
    write(tmp_path, plan_rql=PLAN, s_csv=CSV)
    arguments = "--input", "s=s.csv", "--key", CARD, "--at", "2025-01-01T00:00:02Z", "--json"
    done = tocsin(tmp_path, "explain", "plan.rql", *arguments)
    found = json.loads(done.stdout)
    assert (found["outcome"], len(found["records"]["s"])) == ("fired", 2)
    assert PSEUDONYM.fullmatch(found["when"][2]["values"]["pin"])
    assert_hidden([done.stdout, done.stderr])

    (tmp_path / "plan.test.toml").write_text(f"""
plan = "plan.rql"
[[test]]
name = "big"
input.s = '''
card,ts,pin,amount
{CARD},2025-01-01T00:00:00Z,97531,500
'''
expect = [{{ rule = "big", key = "{CARD}", record = {{ pin = 97531 }} }}]
""")
    tocsin(tmp_path, "test", "plan.test.toml")

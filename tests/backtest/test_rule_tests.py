import pytest

from tests.support.command import ROOT, tocsin, write
from tocsin.common.errors import UsageError

PLAN = """
LET HOT = 80
DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 'sensors' TIME ts
DECLARE device STRING KEY, owner STRING TABLE owners TOPIC 'owners'
SELECT v / 3 AS third, owner STREAM t FROM s LOOKUP owners ON device
RULE hot ON t WHEN third * 3 > ?HOT DO ALERT 'pager' MESSAGE 'call {owner}', SYSTEM 'touch ran'
INDEX seen ON s TTL 1h
RULE silent ON seen WHEN expired DO ALERT 'pager'
"""
SUITE = '''
plan = "plan.rql"
input.owners.file = "owners.csv"
[[test]]
name = "pumps"
input.s = """
    device,ts,v
    a,2024-01-01 00:00,100
    b,2024-01-01 00:01,90
    a,2024-01-01 00:02,10
"""
'''
ALL = '{ rule = "hot" }, { rule = "hot" }, { rule = "hot" }'


@pytest.fixture
def given(tmp_path):
    write(tmp_path, plan_rql=PLAN, owners_csv="device,owner\na,ops")
    return lambda rest: (tmp_path / "plan.test.toml").write_text(SUITE + rest)


@pytest.mark.parametrize(
    "rest",
    [
        # The loose one comes first, and must leave the others theirs.
        """expect = [
            { rule = "hot" },
            { rule = "hot", time = 2024-01-01T00:00:00Z, key = "a", record.third = 33.33333333, message = "call ops" },
            { rule = "hot", status = "firing", key.device = "b", index = 0, null = ["owner"] },
        ]""",
        "set.HOT = 100.5\nexpect = []",
        """until = "2024-01-01 01:01:30"\nrules = ["silent"]
        expect = [{ rule = "silent", key = "b", time = "2024-01-01 01:01" }]""",
    ],
)
def test_a_true_expectation_passes(run, given, rest, tmp_path):
    given(rest)
    assert run("test", ".") == "ok    plan.test.toml: pumps\n"
    assert not (tmp_path / "ran").exists()


def test_a_failure_shows_the_difference_and_is_exit_1(given, tmp_path):
    given("""bad_records = 1\nexpect = [
        { rule = "hot", status = "resolved", time = 2024-01-01T00:03:00Z },
        { rule = "hot", key = "a", status = "firing" },
        { rule = "silent", key = "a" },
    ]""")
    done = tocsin(tmp_path, "test", "plan.test.toml", code=1)
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "FAIL plan.test.toml: pumps",
        "different: 2024-01-01T00:02:00Z resolved hot device=a third=3.3333333333333335 owner=ops",
        "time: expected '2024-01-01T00:03:00Z', got '2024-01-01T00:02:00Z'",
        "missing: rule=silent key.device=a",
        "unexpected: 2024-01-01T00:01:00Z firing hot device=b third=30.0 owner=null",
        "bad records: expected 1, got 0",
    ]
    assert done.stderr == "0 passed, 1 failed\n"


def test_a_bad_record_fails_a_test_that_expects_no_firing(run, given):
    typo = "name = 'typo'\nexpect = []\ninput.s = '''device,ts,v\na,2024-01-01,1\na,noon,99'''"
    given(f"expect = [{ALL}]\n[[test]]\n{typo}")
    assert "input.s:3: field ts: 'noon' is not a time" in run("test", "plan.test.toml", code=1)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "missing required field `expect`"),
        ("expect = [{ rule = 'hott' }]", "did you mean hot?"),
        ("expect = [{ rule = 'hot', when = 1 }]", "unknown field `when`"),
        ("expect = [{ rule = 'hot', record.thrid = 1 }]", "did you mean third?"),
        ("expect = [{ rule = 'hot', time = 'noon' }]", "'noon' is not a time"),
        ("expect = []\ninput.ss = ''", "the plan declares no stream ss"),
        ("expect = []\nset.COLD = 1", "has no LET COLD"),
        ("expect = [", "plan.test.toml: "),
    ],
)
def test_a_test_that_makes_no_sense_is_refused(run, given, rest, message):
    given(rest)
    with pytest.raises(UsageError) as error:
        run("test", "plan.test.toml")
    assert message in str(error.value)


def test_the_examples_pass_their_tests(run):
    assert "ok  " in run("test", ROOT / "examples")


def test_a_rise_in_severity_is_a_firing_of_one_episode(run, tmp_path):
    plan = """DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 'sensors' TIME ts
    RULE hot ON s WHEN v > 80 DO ALERT 'pager' SEVERITY CASE WHEN v > 95 THEN 'critical' ELSE 'warning' END"""
    rows = "".join(f"a,2024-01-01 00:0{n},{v}\n" for n, v in enumerate([90, 100, 90, 10]))
    write(tmp_path, plan_rql=plan, s_csv=f"device,ts,v\n{rows}")
    (tmp_path / "plan.test.toml").write_text("""plan = "plan.rql"
    [[test]]
    name = "rise"
    input.s.file = "s.csv"
    expect = [
        { rule = "hot", status = "firing", severity = "warning" },
        { rule = "hot", status = "updated", severity = "critical", time = 2024-01-01T00:01:00Z },
        { rule = "hot", status = "resolved", severity = "critical" },
    ]""")
    assert run("test", ".") == "ok    plan.test.toml: rise\n"
    asked = "explain", "plan.rql", "--input", "s=s.csv", "--rule", "hot", "--key", "a", "--at"
    assert "Updated: the severity rose, in an episode that has been open since 2024-01-01T00:00:00Z" in run(
        *asked, "2024-01-01T00:01:00Z"
    )
    assert "Still firing: its episode has been open since 2024-01-01T00:00:00Z" in run(*asked, "2024-01-01T00:02:00Z")

"""Short rounds on the tests' one broker. `make chaos` has three, and restarts them."""

from copy import deepcopy

import pytest

from tests.chaos import life_cycle
from tests.chaos.faults import Fault, draw
from tests.chaos.round import play

pytestmark = pytest.mark.timeout(600)


@pytest.mark.long
def test_a_short_storm_changes_nothing(kafka, tmp_path):
    assert play(kafka, tmp_path, 1, draw(1, 12, brokers=False)) == []


@pytest.mark.parametrize(
    ("without", "fault"),
    [
        ("fence", Fault("make_zombie", "worker", (0,))),
        ("transaction", Fault("kill", "worker", (0, "records-sent", 0))),
    ],
)
@pytest.mark.long
def test_the_checks_fail_without_a_safeguard(kafka, tmp_path, without, fault):
    problems = play(kafka, tmp_path, 1, [fault], without=without)
    assert "replayed firings" in {problem.split(":")[0] for problem in problems}, problems


@pytest.mark.long
def test_the_life_cycle_survives_faults_and_its_checks_fail_on_doctored_evidence(kafka, tmp_path, monkeypatch):
    gathered, gather = [], life_cycle.gather
    monkeypatch.setattr(life_cycle, "gather", lambda *given: gathered.append(gather(*given)) or gathered[-1])
    kills = [Fault("kill", "worker", (number, point, 1)) for number, point in [(0, "records-sent"), (1, "after")]]
    assert play(kafka, tmp_path, 1, [Fault("fail_sink", "sink", (3,), pause=5), *kills]) == []
    assert all(life_cycle.tally(gathered[-1]).values())

    def failing(doctor):
        evidence = deepcopy(gathered[-1])
        doctor(evidence)
        return " ".join(life_cycle.problems(evidence))

    def unsent(rule):
        return lambda e: setattr(e, "paged", [(number, n) for number, n in e.paged if n["rule"] != rule])

    assert "open alerts are in no group that was sent" in failing(unsent(life_cycle.GROUPED))
    assert "groups don't add up" in failing(lambda e: e.episodes[life_cycle.GROUPED].pop())
    assert "open alerts are neither sent nor held" in failing(unsent(life_cycle.INHIBITED))
    assert "their site had had no outage" in failing(lambda e: e.episodes[life_cycle.INHIBITOR].clear())
    assert "lack a reminder or their escalation" in failing(lambda e: e.escalated.clear())
    assert "acknowledgements were lost" in failing(lambda e: e.acknowledged.clear())
    everything = dict.fromkeys((episode.id for episode in gathered[-1].episodes[life_cycle.ESCALATING]), (0, 0))
    at_once = failing(lambda e: e.confirmed.update(everything))
    assert "had reminders after" in at_once
    assert "acknowledged in time" in at_once


@pytest.mark.long
def test_a_long_stall_loses_only_what_the_shuffle_went_on_without(kafka, tmp_path):
    assert play(kafka, tmp_path, 1, [Fault("stall_producer", "producer", (0, 45))]) == []


@pytest.mark.long
def test_the_checks_fail_without_the_idle_allowance(kafka, tmp_path):
    problems = play(kafka, tmp_path, 1, [Fault("stall_producer", "producer", (0, 15))], without="allowance")
    failed = {problem.split(":")[0] for problem in problems}
    assert {"counted lateness of tallies", "counted lateness of totals"} <= failed, problems

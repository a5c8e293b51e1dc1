"""Explanations over HTTP, for a worker on a Kafka in memory."""

import pytest

from tests.support.console import READ_TOKEN, serving

PLAN = """
DECLARE card STRING KEY MASK, amount BIGINT STREAM payments TOPIC 'in'
RULE large ON payments WHEN amount > 100 FOR 1h DO ALERT 'log'
"""
CARD = "4111111111111111"
QUESTION = {"rule": "large", "key": {"card": CARD}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(PLAN, tmp_path_factory.mktemp("dumps")) as site:
        site.send((CARD, {"amount": 5}), ("other", {"amount": 7}), (CARD, {"amount": 50}))
        yield site


def test_it_gives_the_values_by_the_real_key_or_its_pseudonym_and_never_shows_the_real_one(site):
    answer = site.http.post("api/explain", json=QUESTION)
    found = answer.raise_for_status().json()
    assert CARD not in answer.text
    assert (found["exact"], found["outcome"], found["when"][0]["values"]) == (True, "did not fire", {"amount": 50})
    assert site.post("explain", rule="large", key=found["key"]) == found


def test_out_of_time_it_backtests_and_then_reads_only_the_firings(site, monkeypatch):
    monkeypatch.setattr("tocsin.server.explainer.SECONDS_FOR_A_REPLAY", 0)
    found = site.post("explain", **QUESTION)
    assert (found["exact"], found["when"][0]["values"]) == (False, {"amount": 50})
    assert "is not repeated exactly, since the server gives that up after 0 s" in found["notes"][0]
    assert "or its last record is from before" in site.post("explain", rule="large", key={"card": "none"})["reason"]
    monkeypatch.setattr("tocsin.server.explainer.SECONDS_FOR_A_BACKTEST", 0)
    found = site.post("explain", **QUESTION)
    assert (found["outcome"], found["when"]) == ("did not fire", [])
    assert "records were not read" in found["reason"]


def test_it_refuses_the_read_token_a_second_question_and_a_wrong_one(site):
    def refusal(question, **options):
        answer = site.http.post("api/explain", json=question, **options)
        return answer.status_code, answer.json()["error"]

    assert refusal(QUESTION, headers={"authorization": f"Bearer {READ_TOKEN}"})[0] == 403
    assert refusal(QUESTION | {"rule": "larg"}) == (400, "the app has no rule 'larg': did you mean large?")
    assert refusal(QUESTION | {"key": {}}) == (400, "the key of payments has card: give just that")
    assert refusal(QUESTION | {"at": "soon"})[1].startswith("at takes a time")
    with site.backend.explainer._lock:
        assert refusal(QUESTION) == (503, "another explanation is under way: try again in a moment")

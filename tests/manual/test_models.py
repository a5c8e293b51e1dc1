"""The examples of the page on models, as the files that it says they are."""

import shlex
import sys

import joblib
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from tests.support.command import objects, write
from tests.support.manual import blocks, page


def test_the_model_and_the_detector_find_a_pump_that_runs_warm(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (risk, drift), (plan, commands, rule) = (blocks(kind, [page("models")]) for kind in ("python", "text"))
    write(tmp_path, risk_py=risk, drift_py=drift, plan_rql=plan + rule)
    examples = np.random.default_rng(1).uniform([50, 0], [110, 1], (2000, 2))
    forest = RandomForestClassifier(10, random_state=1).fit(examples, examples[:, 0] > 60 + 35 * examples[:, 1])
    joblib.dump(forest, tmp_path / "forest.joblib")
    times = pd.date_range("2025-03-01", periods=30, freq="min", tz="UTC")
    temps = {"well": [64.0] * 30, "warm": [64.0] * 10 + [89.0] * 20}
    frames = [pd.DataFrame({"pump": pump, "ts": times, "temp": own, "load": 0.4}) for pump, own in temps.items()]
    pd.concat(frames).to_csv(tmp_path / "readings.csv", index=False)

    command = shlex.split(commands.splitlines()[0])[1:]
    fired = {f["rule"]: f for f in objects(run(*command, "--plugin", "drift.py", "--json"))}
    assert {name: firing["key"]["pump"] for name, firing in fired.items()} == {"failing": "warm", "drifting": "warm"}
    scores = forest.predict_proba(np.c_[pd.Series(temps["warm"]).rolling(5, 1).mean(), [0.4] * 30])[:, 1]
    assert fired["failing"]["index"] == np.argmax(scores > 0.8) + 2
    assert fired["failing"]["record"]["score"] == scores[fired["failing"]["index"]]
    assert fired["drifting"]["index"] == 14  # Each warm record adds 23, so the fifth passes 100.

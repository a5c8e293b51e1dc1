"""The dashboard and the alerts, against the list of metrics and Prometheus's own evaluator."""

import json
import re
import subprocess

import pytest
import yaml

from tests.support.command import ROOT
from tests.support.programs import program
from tocsin.runner.monitoring.metrics import METRICS

FOLDER = ROOT / "deploy/monitoring"
[GROUP] = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
TARGETS = [t for panel in json.loads((FOLDER / "dashboard.json").read_text())["panels"] for t in panel["targets"]]
SERIES = {
    metric.name + suffix: (metric.kind, {"app", "worker", "instance", *metric.labels, *extra})
    for metric in METRICS
    for suffix, extra in (
        {"_bucket": ["le"], "_sum": [], "_count": []} if metric.kind == "histogram" else {"": []}
    ).items()
} | {"up": ("gauge", {"job", "instance"})}

HEALTHY = {
    'up{job="plant-tocsin"}': "1+0x60",
    'tocsin_keys{partition="0"}': "5+0x60",
    'tocsin_keys{partition="1",instance="old"}': "5+0x20 stale",
    'tocsin_keys{partition="1",instance="new"}': "_x23 5+0x37",
    "tocsin_partitions{}": "2+0x60",
    "tocsin_lag_records{}": "10+1x60",
    "tocsin_records_total{}": "0+6000x60",
    "tocsin_dead_letters_total{}": "0+1x60",
    "tocsin_commit_failures_total{}": "0+0x50 1+0x9",
    'tocsin_delivery_backlog{destination="d"}': "1+0x60",
    'tocsin_delivery_failures_total{destination="d"}': "3+0x60",
    "tocsin_set_aside_total{}": "0+0x60",
    "tocsin_aged_out_total{}": "0+0x60",
    "tocsin_gap_timestamp_seconds{}": "0+0x10 600+0x49",
    'tocsin_plugin_failures_total{plugin="function f"}': "2+0x60",
    'tocsin_phase{phase="outdated"}': "0+0x50 1+0x9",
}
TROUBLES = {
    "TocsinPartitionsNotRunning": {'tocsin_keys{partition="0"}': "5+0x20 stale"},
    "TocsinDown": {'up{job="plant-tocsin"}': "0+0x60"},
    "TocsinCannotReachKafka": {"tocsin_lag_records{}": "10+0x20 stale"},
    "TocsinStalled": {
        "tocsin_records_total{}": "7+0x60",
        "tocsin_dead_letters_total{}": "0+0x60",
        "tocsin_lag_records{}": "10+0x60",
    },
    "TocsinFallingBehind": {"tocsin_lag_records{}": "0+1000x60"},
    "TocsinDeliveryFailing": {'tocsin_delivery_failures_total{destination="d"}': "0+2x60"},
    "TocsinEffectsNotDelivered": {"tocsin_aged_out_total{}": "0+0x50 1+0x9"},
    "TocsinInputGap": {"tocsin_gap_timestamp_seconds{}": "_x50 3000+0x10"},
    "TocsinPluginFailing": {'tocsin_plugin_failures_total{plugin="function f"}': "0+1x60"},
    "TocsinCommitsFailing": {"tocsin_commit_failures_total{}": "0+1x60"},
    "TocsinRefusingRecords": {"tocsin_dead_letters_total{}": "0+600x60"},
    "TocsinLikelyMistake": {'tocsin_warning{symptom="null_conditions",subject="r"}': "1+0x60"},
    "TocsinRollUnfinished": {'tocsin_phase{phase="outdated"}': "1+0x60"},
}


@pytest.mark.parametrize(
    ("expression", "text"),
    [(rule["expr"], rule["annotations"]["summary"]) for rule in GROUP["rules"]]
    + [(target["expr"], target["legendFormat"]) for target in TARGETS],
    ids=range(len(GROUP["rules"]) + len(TARGETS)),
)
def test_each_expression_uses_metrics_and_labels_that_exist(expression, text):
    used = re.findall(r"(rate\(|increase\()?\b(tocsin_\w+|up\b)", expression)
    assert used
    for function, name in used:
        assert bool(function) == (SERIES[name][0] != "gauge"), name
    grouped = {label for labels in re.findall(r"(?:by|on) \((.*?)\)", expression) for label in labels.split(", ")}
    matched = set(re.findall(r'(\w+)=~?"', expression))
    assert grouped | matched <= set.intersection(*(SERIES[name][1] for _, name in used))
    shown = set(re.findall(r"(?:{{|\$labels\.)(\w+)", text))
    assert shown <= (grouped or SERIES[used[0][1]][1])


@pytest.mark.external
def test_each_trouble_raises_its_alert_and_no_other(tmp_path):
    assert list(TROUBLES) == [rule["alert"] for rule in GROUP["rules"]]
    panels = [
        {"record": f"panel_{n}", "expr": t["expr"].replace("$__rate_interval", "5m")} for n, t in enumerate(TARGETS)
    ]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": panels}]}))
    cases = [
        {
            "interval": "1m",
            "input_series": [
                {"series": series.replace("{", '{app="plant",'), "values": values}
                for series, values in (HEALTHY | changes).items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "59m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, changes in ({None: {}} | TROUBLES).items()
    ]
    (tmp_path / "cases.yaml").write_text(json.dumps({"rule_files": [str(FOLDER / "alerts.yaml")], "tests": cases}))
    for arguments in (["check", "rules", "panels.yaml", FOLDER / "alerts.yaml"], ["test", "rules", "cases.yaml"]):
        done = subprocess.run([program("promtool"), *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

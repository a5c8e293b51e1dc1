import time
from http.client import HTTPConnection

import pytest

from tests.support.command import ROOT
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary, Symptom
from tocsin.runner.monitoring.endpoints import Listen, serving
from tocsin.runner.monitoring.metrics import METRICS
from tocsin.runner.monitoring.vitals import Phase, Vitals


def serve(vitals):
    return serving(Listen.parse(None), "app", lambda with_samples: {0: vitals.report(with_samples)})


def get(record, path):
    connection = HTTPConnection(record.getMessage().rpartition("//")[2])
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_two_workers_get_a_loopback_port_each_and_a_stuck_loop_fails_its_probes(caplog):
    caplog.set_level("INFO")
    stuck = Vitals(Summary(), Phase.RUNNING, beat_at=time.monotonic() - 121)
    with serve(Vitals(Summary(), Phase.RUNNING)), serve(stuck):
        first, second = caplog.records
        assert all("//127.0.0.1:" in record.getMessage() for record in caplog.records)
        assert get(first, "/healthz") == get(first, "/readyz?verbose") == (200, "running\n")
        assert get(second, "/healthz") == get(second, "/readyz") == (503, "stuck while running\n")
        assert get(first, "/")[0] == 404


def test_labels_are_bounded_and_stay_text(caplog):
    caplog.set_level("INFO")
    summary = Summary()
    for n in range(1000):
        summary.watch(Symptom("always_null", "{subject}"), f'field "{n}"\n', 1, 1)
    with serve(Vitals(summary)):
        lines = [line for line in get(caplog.records[0], "/metrics")[1].splitlines() if line.startswith("tocsin_warn")]
    assert len(lines) == 200
    assert lines[0] == r'tocsin_warning{app="app",subject="field \"0\"\n",symptom="always_null",worker="0"} 1.0'


@pytest.mark.parametrize(
    ("text", "listen"),
    [("80", Listen("127.0.0.1", (80,))), ("0.0.0.0:80", Listen("0.0.0.0", (80,))), ("[::]:80", Listen("::", (80,)))],
)
def test_addresses(text, listen):
    assert Listen.parse(text) == listen


@pytest.mark.parametrize("text", ["localhost", "host:", "70000", "host:-1"])
def test_bad_addresses(text):
    with pytest.raises(UsageError, match="--listen takes"):
        Listen.parse(text)


def test_the_manual_lists_the_metrics():
    rows = [f"| `{m.name}` | {m.kind} | {', '.join(f'`{n}`' for n in m.labels)} | {m.meaning} |" for m in METRICS]
    listed = [
        line for line in (ROOT / "docs/how-to/operations.md").read_text().splitlines() if line.startswith("| `tocsin_")
    ]
    assert listed == rows, "\n".join(["docs/how-to/operations.md should have:", *rows])

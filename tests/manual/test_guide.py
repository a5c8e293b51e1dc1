"""What the guide and the page on backtests show is what their commands print."""

import csv
import json
import re
import shlex
import shutil
from datetime import datetime

import pytest

from tests.support.command import ROOT, write
from tests.support.manual import blocks, shows
from tests.support.recordings import MISSING, recording

NAB = recording("nab")
SERIES = "machine_temperature_system_failure"
GUIDE, MANUAL = [ROOT / "docs/start/guide.md"], [ROOT / "docs/how-to/backtests.md"]


@pytest.mark.skipif(NAB is None, reason=MISSING)
@pytest.mark.external
def test_the_guides_figures_come_from_its_commands(run, tmp_path):
    shutil.copy(NAB / f"{SERIES}.csv", tmp_path)
    labels = csv.reader(NAB.with_name("nab-incidents.csv").read_text().splitlines())
    windows = [[f"{start}.000000", f"{end}.000000"] for series, start, end in labels if series == SERIES]
    first, second = blocks("rql", GUIDE)
    write(tmp_path, first_rql=first, second_rql=second)
    write(tmp_path, combined_windows_json=json.dumps({f"realKnownCause/{SERIES}.csv": windows}))
    exec(blocks("python", GUIDE)[0], {})

    for block in blocks("console", GUIDE):
        command, shown = block.split("\n", 1)
        printed = run(*shlex.split(command)[2:])
        assert shows(shown, printed), printed
    assert (tmp_path / "report.html").exists()

    # The first rule's figures, without Tocsin.
    rows = list(csv.reader((tmp_path / f"{SERIES}.csv").read_text().splitlines()))[1:]
    cold = [False, *(float(value) < 60 for _, value in rows), False]
    edges = [datetime.fromisoformat(rows[n][0]) for n in range(len(rows)) if cold[n] != cold[n + 1]]
    episodes = list(zip(edges[::2], edges[1::2], strict=True))
    incidents = [list(map(datetime.fromisoformat, window)) for window in windows]
    false = [e for e in episodes if not any(e[0] <= end and start < e[1] for start, end in incidents)]
    at_night = sum(not 7 <= start.hour < 22 for start, _ in episodes)
    assert re.search(
        rf"\ncold +{len(episodes)} +\S+ \S+ +{len(episodes)} +{at_night} +4 +0 +{len(false)} ", GUIDE[0].read_text()
    )


def test_the_manuals_rule_test_passes_and_fails_as_shown(run, tmp_path):
    shutil.copytree(ROOT / "examples/fleet", tmp_path, dirs_exist_ok=True)
    [suite] = blocks("toml", MANUAL)
    (tmp_path / "plan.test.toml").write_text(suite)
    run("test", "plan.test.toml")
    (tmp_path / "plan.test.toml").write_text(suite.replace('"resolved"', '"resolved", time = 2025-03-01T12:04:00Z'))
    assert run("test", "plan.test.toml", code=1).startswith(blocks("text", MANUAL)[-1])

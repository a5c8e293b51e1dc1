"""Each example finds what its simulator planted, and nothing else."""

import shlex
import shutil
import subprocess
import sys
from collections import Counter
from runpy import run_path
from types import SimpleNamespace

from tests.support.command import ROOT, objects, tocsin
from tests.support.manual import shell_commands
from tocsin.plugin import SECOND, parse_time


def backtest(name, stream, folder):
    """The simulator's constants, its records, and the firings."""
    example = ROOT / "examples" / name
    lines = subprocess.run([sys.executable, example / "simulate.py"], capture_output=True, text=True, check=True).stdout
    options = ("--input", f"{stream}=-", "--json", "--out", "out", "--streams")
    done = tocsin(folder, "backtest", example / "plan.rql", *options, stdin=lines)
    assert "warning" not in done.stderr.lower()
    return SimpleNamespace(**run_path(str(example / "simulate.py"))), objects(lines), objects(done.stdout)


def told(firings):
    return Counter((f["rule"], f["status"], *f["key"].values()) for f in firings)


def millis(text):
    return parse_time(text) * 1000 // SECOND


def test_fleet(tmp_path):
    planted, readings, firings = backtest("fleet", "readings", tmp_path)
    assert told(firings) == Counter(
        [*(("overheat", "firing", device) for device in planted.OVERHEATS), ("silent", "firing", planted.SILENT)]
    )
    assert min(reading["temp"] for reading in readings[-500:] if reading["device"] == planted.FURNACE) > 90
    assert max(reading["temp"] for reading in readings if reading["device"] == "pump-03") < 90

    [silent] = [firing for firing in firings if firing["rule"] == "silent"]
    last = [reading for reading in readings if reading["device"] == planted.SILENT][-11:]
    assert millis(silent["time"]) == last[-1]["ts"] + 120_000
    [dump] = (tmp_path / "out/dumps").rglob("seen_silent_dump_*.avro")
    saved = objects(tocsin(tmp_path, "dump", "show", dump, "--json").stdout)
    assert [record["temp"] for record in saved] == [reading["temp"] for reading in last]


def test_fraud(tmp_path):
    planted, events, firings = backtest("fraud", "payments", tmp_path)
    assert told(firings) == {
        ("duplicate", "fired", f"{planted.RETRIED}-a"): planted.COPIES - 1,
        ("velocity", "firing", planted.STOLEN_CARD): 1,
        ("velocity", "resolved", planted.STOLEN_CARD): 1,
        **{("uncaptured", "firing", payment): 1 for payment in planted.UNCAPTURED},
    }
    spree = [e["ts"] for e in events if (e["card"], e["kind"]) == (planted.STOLEN_CARD, "authorisation")]
    emptied = spree[-1] + 5 * 60_000 + 30_000
    assert [millis(firing["time"]) for firing in firings if firing["rule"] == "velocity"] == [spree[4], emptied]


def test_flows(tmp_path):
    planted, flows, firings = backtest("flows", "flows", tmp_path)
    assert told(firings) == Counter(
        [
            ("scan", "fired", planted.SCANNER, planted.SCANNED),
            ("upload", "firing", "lab"),
            ("upload", "resolved", "lab"),
        ]
    )
    usage = Counter()
    for flow in flows:
        usage[flow["src"], flow["dst"], flow["ts"] // 60_000 * 60_000] += flow["bytes"]
    flushed = objects((tmp_path / "out/streams/usage.jsonl").read_text())
    assert sorted(((r["src"], r["dst"], millis(r["window_start"])), r["bytes"]) for r in flushed) == sorted(
        usage.items()
    )


def test_the_readmes_sweep_is_too_low_about_right_and_too_high(run, tmp_path):
    [line] = [line for line, _ in shell_commands([ROOT / "README.md"]) if "--sweep" in line]
    shutil.copytree(ROOT / "examples/fleet", tmp_path / "examples/fleet")
    simulated = subprocess.run([sys.executable, "examples/fleet/simulate.py"], capture_output=True, check=True)
    (tmp_path / "fleet.jsonl").write_bytes(simulated.stdout)
    rows = objects(run(*shlex.split(line)[1:], "--input=readings=fleet.jsonl", "--json"))
    low, right, high = (row for row in rows if row["rule"] == "overheat")
    # Two pumps overheat, and one of them has a limit of its own.
    assert (low["keys"] > 5, right["keys"], high["keys"], right["current"]) == (True, 2, 1, True)

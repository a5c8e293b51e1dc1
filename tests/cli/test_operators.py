"""`check --explain` names a plan's operators and their state."""

import re

from tests.support.command import tocsin, write

PLAN = """
DECLARE device STRING KEY, site STRING, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC 'in' TIME ts
RULE hot ON readings WHEN AVG(temp : {width}) > 90 AND MAX(temp : 5m) > 95 DO ALERT 'log'
SELECT site, COUNT(*) AS n STREAM sites FROM readings GROUP BY site EVERY 1m
RULE busy ON sites WHEN n > 100 DO ALERT 'log'
"""


def explained(folder, width):
    write(folder, plan_rql=PLAN.format(width=width))
    return tocsin(folder, "check", "plan.rql", "--explain").stdout


def test_each_flow_has_a_pipeline_with_its_operators_in_order(tmp_path):
    by_device, by_site, flushes = explained(tmp_path, 10).split("\npipeline ")[1:]
    assert by_device.startswith("readings by device:")
    assert re.search(r"window AVG\(\.\.\. : 10\).*window MAX\(\.\.\. : 5m\).*rule hot", by_device, re.DOTALL)
    assert "by site, after a shuffle" in by_site and "periods of sites" in by_site
    assert "rule busy" in flushes and "rule busy" not in by_device + by_site


def test_a_window_of_records_adds_eight_bytes_a_key_for_each_float(tmp_path):
    narrow, wide = (int(re.search(r"at least (\d+) bytes", explained(tmp_path, width))[1]) for width in (10, 20))
    assert wide - narrow == 10 * 8

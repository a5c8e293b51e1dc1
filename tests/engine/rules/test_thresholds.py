"""Thresholds that share a gate count their NULL conditions as they would alone."""

from tests.support.driver import Driver
from tocsin.engine.inputs.intake import Batch


def test_each_rule_counts_the_records_that_leave_its_own_condition_null():
    plan = "DECLARE k STRING KEY, ts TIMESTAMP, a DOUBLE, b DOUBLE STREAM s TOPIC 't' TIME ts\n" + "".join(
        f"RULE {name} ON s WHEN {condition} DO ALERT 'log'\n"
        for name, condition in {"high": "a > 10", "higher": "a > 20", "low": "b < 0"}.items()
    )
    # The last record passes the gate, and the others don't.
    a, b = [None, None, 1.0, 1.0, None], [1.0, None, 1.0, 1.0, -1.0]
    keys, times, engine = ["k"] * 5, [1, 2, 3, 4, 5], Driver(plan).engine
    engine.feed("s", Batch(keys, times, times, [keys, times, a, b]))
    counted = {subject: (nulls, records) for _, subject, nulls, records in engine.outputs.take().symptoms}
    assert counted == {"high on s": (3, 5), "higher on s": (3, 5), "low on s": (1, 5)}

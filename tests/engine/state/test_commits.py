"""A commit writes in proportion to the records taken in."""

import pytest

from tests.support.driver import READINGS, Driver, readings
from tests.support.queried import Queried
from tocsin.common.errors import RunError
from tocsin.engine.state.blocks import Block
from tocsin.engine.state.rescaling import Move, held_keys


def size(changes):
    return sum(len(name) + len(value or b"") for name, value in changes.items())


def keys_in(changes):
    [block] = changes.values()
    return list(Block.decode(block).keys)


def test_s5_ten_changed_keys_of_100_000_are_all_that_is_written():
    plan = READINGS + "VAR n = 0 RULE r ON s WHEN TRUE DO SET ?n = ?n + 1 RULE twice ON s WHEN ?n = 2 DO SYSTEM 'x'"
    driver = Driver(plan, taps=False).feed((f"k{n}", 0, 1) for n in range(100_000))
    ten = [(f"k{n}", 0, 1) for n in range(10)]
    driver.checkpoint()
    assert keys_in(driver.feed(ten).checkpoint()) == [key for key, _, _ in ten]
    assert driver.restart().checkpoint() == {}
    assert keys_in(driver.feed(ten).checkpoint()) == [key for key, _, _ in ten]
    assert [firing.key["k"] for firing in driver.firings] == [key for key, _, _ in ten]


@pytest.mark.parametrize("batch", [50, None])
def test_s6_five_megabytes_of_history_are_written_once(batch):
    driver = Driver(
        "DECLARE k STRING KEY, ts TIMESTAMP, text STRING STREAM s TOPIC 't' TIME ts "
        "RULE r ON s WHEN text = 'now' DO DUMP -50000 TO 1"
    )
    texts = [f"{n:0100}" for n in range(50_000)]
    driver.feed(readings(texts), batch=batch, commit=True)
    assert size(driver.store) > 5_000_000
    assert size(driver.restart().feed(readings([*texts[:9], "now"], start=50_000)).checkpoint()) < 5000
    [dump] = driver.files.values()
    assert dump.complete
    assert [record[-1] for record in dump.records] == [*texts[9:], *texts[:9], "now"]


@pytest.mark.parametrize("width", [48, 49, 1000, 20_000])
@pytest.mark.parametrize(
    "rule",
    [
        "AVG(v : {}) < 0 DO SYSTEM 'x'",
        "MAX(v : {}s) < 0 DO SYSTEM 'x'",
        "QUANTILE(v, 0.5 : {}) < 0 DO SYSTEM 'x'",
        "v < 0 DO DUMP -{} TO 0",
        "v = 0 DO DUMP 0 TO {}",
    ],
)
def test_neither_a_commit_nor_what_is_kept_outgrows_its_need(rule, width):
    driver = Driver(f"{READINGS} RULE r ON s WHEN {rule.format(width)}", taps=False)
    filled = 2 * width - 500 if width > 500 else 2000
    driver.feed(readings(range(filled)), batch=100, commit=True)
    sizes = [size(driver.feed(readings([1] * 10, start=filled + 10 * n)).checkpoint()) for n in range(100)]
    assert sum(sizes) < 2500 * len(sizes)  # Now and then one writes a snapshot, so that older blocks can go.
    assert size(driver.store) < 5000 + 100 * width


def test_nothing_is_left_of_keys_that_have_all_moved_away():
    driver = Driver(READINGS).feed(readings([1]), commit=True)
    changes = Move(driver.plan, {0: driver.store}, {0: dict.fromkeys(held_keys(driver.engine), 1)}).changes[0]
    driver = Driver(READINGS, store=driver.store | changes)
    driver.checkpoint()
    assert [name for name in driver.store if name.startswith(b'["block"')] == []


def test_a_server_that_is_behind_keeps_a_key_that_went_and_came_back_after_a_restart():
    app = Queried(f"{READINGS} FORGET AFTER 1m INDEX latest ON s").commit(("a", 0, 1))
    app.driver.advance(100)
    records = app.records()
    app.driver.restart().feed([("a", 101, 2)])
    app.read(records[:-1] + app.records())
    assert app.rows("SELECT k, v FROM latest") == [("a", 2)]


def test_a_block_with_any_byte_changed_is_refused():
    driver = Driver(f"{READINGS} RULE r ON s WHEN SUM(v : 1h) < 0 DO SYSTEM 'x'").feed(readings([1, 2]))
    [block] = (value for name, value in driver.checkpoint().items() if name.startswith(b'["block"'))
    for place in range(3, len(block)):  # The version and the length come first.
        with pytest.raises(RunError, match="a block of state is damaged"):
            Block.decode(block[:place] + bytes([block[place] ^ 1]) + block[place + 1 :])


def test_state_of_a_later_format_is_refused():
    driver = Driver(READINGS).feed(readings([1]))
    driver.store = {name: b"\x7e" + value[1:] for name, value in driver.checkpoint().items()}
    with pytest.raises(RunError, match="a later Tocsin wrote it, so upgrade"):
        driver.restart()

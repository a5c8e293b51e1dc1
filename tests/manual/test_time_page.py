"""The worked examples on the manual's page about time."""

import re

import pytest

from tests.support.driver import Driver
from tests.support.manual import blocks, page

[PLAN] = blocks("rql", [page("time")])
EXAMPLES = re.findall(r"^\| .* \| `(ON .*)` \| (.*) \| (.*) \|$", page("time").read_text(), re.MULTILINE)


def test_each_row_is_found():
    assert len(EXAMPLES) == page("time").read_text().count("| `ON ") > 0


@pytest.mark.parametrize(("rule", "records", "firings"), EXAMPLES)
def test_each_example_holds(rule, records, firings):
    given = [("a", int(time), None if v == "NULL" else int(v)) for time, v in re.findall(r"(\d+)s (\w+)", records)]
    driver = Driver(f"{PLAN} RULE r {rule} DO ALERT 'log'").feed(given).advance(86_400)
    assert (", ".join(f"{status} {time:.0f}s" for status, time in driver.events()) or "none") == firings

"""Another package's plugin that has the name of a built-in one."""

import json
from dataclasses import replace

import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.bootstrap import registry
from tocsin.cli.commands import plugins as command
from tocsin.plugin import Aggregate, Fold, Function, Type


def middle(combine):
    return Aggregate("MIDDLE", lambda _: Fold(Type.DOUBLE, combine))


def plugin(name, package, **offers):
    return registry.Plugin(name, package, "1", "", {kind: offers.get(kind, []) for kind in registry._KINDS})


OURS = plugin("ours", "tocsin", aggregates=[middle(max)])
THEIRS = plugin("theirs", "other", aggregates=[middle(min)])


@pytest.fixture
def installing(monkeypatch):
    """Gives the catalog that there is with these plugins beside the installed ones."""
    entries, load = registry.installed(), registry.load_plugin

    def install(*more):
        by_name = {each.name: each for each in more}
        every = [*entries, *(registry.EntryPoint(name, name, "tocsin") for name in by_name)]
        for module in (registry, command):
            monkeypatch.setattr(module, "installed", lambda: every)
            monkeypatch.setattr(module, "load_plugin", lambda entry: by_name.get(entry.value) or load(entry))
        return registry.load_catalog()

    return install


@pytest.mark.parametrize("rest", [" : 1h) AS m STREAM d FROM s", ") AS m STREAM d FROM s GROUP BY k EVERY 1h"])
@pytest.mark.parametrize(("after", "expected"), [((OURS, THEIRS), [7]), ((OURS,), [8, None])])
def test_a_new_built_in_takes_neither_the_name_nor_the_state(installing, rest, after, expected):
    """Their MIDDLE is the least value and ours the greatest, so a 9 would have come from their state."""
    plan = f"{READINGS} SELECT MIDDLE(v{rest}"
    before = Driver(plan, catalog=installing(THEIRS)).feed(readings([7 if THEIRS in after else 9]))
    before.checkpoint()
    driver = Driver(plan, catalog=installing(*after), store=before.store)
    assert driver.feed(readings([8], start=1)).finish().column("d", "m")[-1] in expected


def test_a_built_in_function_gives_way_to_an_aggregate_and_the_list_says_so(installing, capsys):
    function = Function("middle", lambda _: (Type.DOUBLE, abs))
    catalog = installing(replace(OURS, offers=OURS.offers | {"aggregates": [], "functions": [function]}), THEIRS)
    assert "MIDDLE" not in catalog.functions
    command.plugins(as_json=True)
    listed = map(json.loads, capsys.readouterr().out.splitlines())
    assert [each["replaced"] for each in listed if each["replaced"]] == [{"middle": "theirs"}]

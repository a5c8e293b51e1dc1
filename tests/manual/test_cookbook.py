"""The cookbook's plans are those of examples/cookbook and pass their rule tests. The ported plans pass the check."""

import pytest

from tests.support.command import ROOT, tocsin
from tests.support.driver import built_in
from tests.support.manual import blocks, page, quoted, table
from tocsin.language.check.plan import check

RECIPES = sorted(ROOT.glob("examples/cookbook/*.rql"))
IDIOMS = [row for heading in ("PromQL", "correlation", "EQL", "ksqlDB") for row in table("porting", heading)]


def test_the_page_shows_each_recipe_as_it_is_tested():
    assert sorted(blocks("rql", [page("cookbook")])) == sorted(path.read_text() for path in RECIPES)


def test_each_recipe_passes_its_rule_tests(tmp_path):
    printed = tocsin(tmp_path, "test", RECIPES[0].parent).stdout
    assert [path.stem for path in RECIPES if f"{path.stem}.test.toml: " not in printed] == []


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_no_recipe_draws_a_note(path):
    assert check(path.read_text(), built_in()).notes == ()


@pytest.mark.parametrize("row", IDIOMS, ids=lambda row: row[0][:30])
def test_each_ported_plan_passes_the_check_without_a_note(row):
    [declarations] = blocks("rql", [page("porting")])
    plan = check(declarations + "\n".join(quoted(row[1])), built_in())
    assert plan.notes == ()
    assert plan.rules or "s" in plan.streams

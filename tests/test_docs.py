"""The manual's plans and code are real."""

import re

import pytest

from tests.support.command import ROOT, tocsin, write
from tocsin.cli.registry import load_catalog
from tocsin.language.checker import check
from tocsin.plugin import Hooks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("text", blocks("rql"), ids=lambda text: text[:20])
def test_each_plan_checks(text):
    assert check(text, load_catalog()).flows


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_hook_and_built_in_name_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    names = [item.name for kind in vars(load_catalog()).values() for item in kind.values()]
    hooks = [name for name in vars(Hooks) if name.startswith("register_")]
    assert [name for name in names + hooks if f"`{name}" not in manual] == []


def test_the_example_action_works_as_an_installed_plugin(tmp_path):
    info = tmp_path / "tickets-1.dist-info"
    info.mkdir()
    write(info, entry_points_txt="[tocsin]\ntickets = tocsin_tickets")
    (info / "METADATA").write_text("Name: tickets\nVersion: 1")
    plan = "DECLARE k STRING KEY STREAM s FILE 's.csv' RULE r ON s WHEN TRUE DO TICKET 'tickets.log' PRIORITY 2"
    write(
        tmp_path, plan_rql=plan, s_csv="k\na\nb\na\n", tocsin_tickets_py=blocks("python", [ROOT / "docs/plugins.md"])[0]
    )
    tocsin(tmp_path, "run", "plan.rql", PYTHONPATH=str(tmp_path))
    lines = (tmp_path / "tickets.log").read_text().splitlines()
    assert [line.split()[1:] for line in lines] == [["1", "2"], ["1", "2"], ["2", "2"]]

"""The manual's plans and code run, and its references are those of the code.

tests/manual/test_commands.py runs the commands that need a broker, tests/manual/test_guide.py the guide, and
tests/manual/test_cookbook.py the recipes.
"""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from dataclasses import fields
from importlib import import_module
from itertools import takewhile
from pathlib import Path

import pytest
import typer

from tests.support.command import ROOT, clean_environment, tocsin, write
from tests.support.driver import Driver, built_in
from tests.support.manual import PAGES, blocks, page, quoted, shell_commands, table
from tests.support.webhook import Webhook
from tocsin.bootstrap import settings
from tocsin.cli.main import commands
from tocsin.engine.tables.coefficients import Table
from tocsin.plugin import Hooks, Type
from tocsin.server.queries.listeners import Limits
from tocsin.server.riemann.options import RiemannOptions
from tocsin.server.web import alert_routes, app_routes, change_routes, explain_routes, query_routes

_SAMPLES = {Type.STRING: "8.8.8.8", Type.BOOLEAN: True}
_APP_OPTIONS = "[--brokers HOST:PORT] [--app NAME] [--config FILE]"


def leaves(command, path="tocsin"):
    if not hasattr(command, "commands"):
        return {path: command}
    below = {p: c for name, each in command.commands.items() for p, c in leaves(each, f"{path} {name}").items()}
    return below | ({path: command} if command.invoke_without_command else {})


COMMANDS = leaves(typer.main.get_command(commands))


def sample(text, field, n):
    """A field that a sequence's steps test for some text meets the first of them for long, and then the last."""
    if re.search(r"\bJOIN\b", text):  # Each key has two records, and every other order has payments.
        own = {"order_id": f"v{n // 4 * 2}", "paid": 0, "country": f"v{n}"}
        return own.get(field.name, f"v{n // 2}" if field.type is Type.STRING else _SAMPLES.get(field.type, n))
    words = re.findall(rf"STEP .* WHEN {field.name} = '(\w+)'", text)
    return words[0 if n < 1000 else -1] if words else _SAMPLES.get(field.type, n)


@pytest.mark.parametrize("text", blocks("rql", [p for p in PAGES if p != page("cookbook")]), ids=lambda text: text[:20])
def test_each_plan_runs(text):
    driver = Driver(text, tables={"taps": Table([([0.2] * 5,)], True)} if "STREAM taps" in text else None)
    for source in (source for source in driver.plan.sources if source.name != "taps"):
        records = [tuple(sample(text, field, n) for field in source.fields) for n in range(1, 1200)]
        driver.feed(records, source.name)
    driver.finish()
    assert [name for name in driver.plan.streams if name != "taps" and not driver.streams[name]] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    def leads(file, anchor):
        target = path.parent / file if file else path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        return anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings] or (
            not anchor and target.exists()
        )

    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text())
    assert [link for link in links if not leads(*link)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\| \[.*\]\((docs/.*\.md)\)", PAGES[0].read_text()))
    assert listed == {path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md")}


def test_the_list_of_commands_is_that_of_the_command_line():
    def spell(parameter):
        if parameter.param_type_name == "argument":
            return parameter.metavar
        text = parameter.opts[0] + ("" if parameter.is_flag else f" {parameter.metavar}")
        return (text if parameter.required else f"[{text}]") + "..." * parameter.multiple

    lines = []
    for path, command in COMMANDS.items():
        words = " ".join([path, *map(spell, command.params)]).replace(_APP_OPTIONS, "APP")
        assert words.endswith(" [--plugin FILE]...")
        words = words.removesuffix(" [--plugin FILE]...")
        unbroken = re.sub(r"(--[\w-]+) ", "\\1\N{NO-BREAK SPACE}", words)
        lines += textwrap.wrap(unbroken, 110, subsequent_indent=" " * 8, break_on_hyphens=False)
    expected = "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ") + "\n"
    assert blocks("text", [page("commands")])[0] == expected, f"docs/reference/commands.md should have:\n{expected}"


def test_no_commands_summary_is_cut_short_in_the_help():
    root = typer.main.get_command(commands)
    for group in [root, *(each for each in root.commands.values() if hasattr(each, "commands"))]:
        listed = group.get_help(typer.Context(group, terminal_width=78)).partition("\nCommands:\n")[2]
        assert listed and "..." not in listed


def test_each_command_and_option_that_is_mentioned_exists():
    text = "\n".join(re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL) for path in PAGES)
    spans = [" ".join(span.split()) for span in quoted(text)]
    options = {path: {o for p in command.params for o in p.opts} | {"--help"} for path, command in COMMANDS.items()}
    anywhere, wrong = {"--version", "--build-arg"}.union(*options.values()), []
    for span in spans:
        known = anywhere if span.startswith("--") and span != "--" else None
        if span.startswith("tocsin "):
            words = " ".join(takewhile(re.compile(r"[a-z][a-z-]*").fullmatch, span.split())) + " "
            paths = [path for path in options if words.startswith(f"{path} ") or path.startswith(words)]
            known = {"--version"}.union(*map(options.get, paths))
            wrong += [] if paths else [span]
        wrong += [span] if known and set(re.findall(r"--[a-z-]+", span)) - known else []
    assert wrong == []


def test_each_shell_command_of_tocsin_or_make_is_well_formed():
    for line, _ in shell_commands():
        if found := re.search(r"(?:^|\| |-- )(tocsin .*)", line):
            path = next(path for path in COMMANDS if f"{found[1]} ".startswith(f"{path} "))
            COMMANDS[path].make_context(path, shlex.split(found[1].removeprefix(path)))
    targets = re.findall(r"(?:^|`)make (\w+)", "\n".join(path.read_text() for path in PAGES), re.MULTILINE)
    assert set(targets) <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


@pytest.mark.parametrize("readme", sorted(ROOT.glob("examples/*/README.md")), ids=lambda path: path.parent.name)
def test_each_examples_commands_run(readme, tmp_path):
    shutil.copytree(readme.parent, tmp_path, dirs_exist_ok=True)
    environment = clean_environment(PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    script = "".join(blocks("sh", [readme]))
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert re.search(rb"firings: [1-9]", done.stderr)


def test_the_settings_are_those_of_the_code():
    listed = {
        name.split("]")[0].strip("[").split(".")[0] for row in table("settings", "setting") for name in quoted(row[0])
    }
    assert listed == {*settings.TEXTS, *settings.LISTS, *settings.TABLES}
    within = {quoted(row[0])[0]: set(quoted(row[1])) for row in table("settings", "table")}
    assert within == {
        "[app]": set(settings.APP),
        "[dumps]": set(settings.DUMPS),
        "[rules]": set(settings.RULES),
        "[system]": set(settings.SYSTEM),
        "[server]": {*settings.SERVER_TEXTS, *(field.name for field in fields(Limits))},
        "[riemann]": {field.name for field in fields(RiemannOptions)},
        "[registry]": set(import_module("tocsin_plugins.formats._registry")._Settings.__struct_fields__),
    }
    defaults = {quoted(row[0])[0]: float(row[1]) for row in table("queries", "`[server]`")}
    assert defaults == vars(Limits())


def test_the_sinks_and_their_settings_are_those_of_the_code():
    listed = {quoted(row[0])[0]: {*quoted(row[1]), "timeout"} for row in table("alerts", "`type`")}
    assert set(listed) == {type.name for type in built_in().sinks.values()}
    for name in listed.keys() - {"log"}:
        assert listed[name] == {"timeout", *import_module(f"tocsin_plugins.sinks.{name}")._Settings.__struct_fields__}


def test_each_settings_file_loads(tmp_path):
    files = [text for text in blocks("toml") if not {"project", "test"} & tomllib.loads(text).keys()]
    assert files
    for text in files:
        filled = text.replace('{ env = "PAGERDUTY_KEY" }', f'"{"k" * 32}"')
        (tmp_path / "tocsin.toml").write_text(re.sub(r"\{ (env|file) = .*}", '"https://a.example/a-secret"', filled))
        loaded = settings.load_settings(tmp_path / "tocsin.toml")
        assert loaded.sinks(built_in()) and loaded.stored_actions(built_in()) and loaded.server_limits()


def test_the_http_requests_and_mcp_tools_are_those_of_the_code():
    from tocsin.server.mcp_tools import create_tools

    modules = alert_routes, app_routes, change_routes, explain_routes, query_routes
    routes = [route for module in modules for route in module.routes.routes]
    real = {f"{method} {r.path.replace('{path:path}', 'PATH')}" for r in routes for method in getattr(r, "methods", ())}
    assert {span.partition("?")[0] for row in table("console", "request") for span in quoted(row[0])} == real
    tools = asyncio.run(create_tools(None, None, None, {}, "actor").list_tools())
    assert {name for row in table("console", "tools") for name in quoted(row[0])} == {tool.name for tool in tools}


def test_every_hook_and_built_in_name_is_documented():
    manual = "".join(path.read_text() for path in PAGES)
    names = [
        item.name
        for kind in filter(lambda kind: isinstance(kind, dict), vars(built_in()).values())
        for item in kind.values()
    ]
    hooks = [name for name in vars(Hooks) if name.startswith("register_")]
    assert [name for name in names + hooks if f"`{name}" not in manual] == []


def test_the_architecture_names_files_that_exist():
    paths = [span for span in quoted(page("architecture").read_text()) if re.fullmatch(r"[\w/]+(\.py|/)", span)]
    known = [str(path) + "/" * path.is_dir() for path in (ROOT / "processor").rglob("*")]
    assert [path for path in paths if not any(each.endswith(f"/{path}") for each in known)] == []


def test_the_example_plugins_work_as_installed_ones(tmp_path):
    info = tmp_path / "tickets-1.dist-info"
    info.mkdir()
    write(info, entry_points_txt="[tocsin]\ntickets = tocsin_tickets\nsiren = siren")
    (info / "METADATA").write_text("Name: tickets\nVersion: 1")
    action, sink, test = blocks("python", [page("plugins")])
    plan = "DECLARE k STRING KEY STREAM s FILE 's.csv' RULE r ON s WHEN TRUE DO TICKET 'tickets.log' PRIORITY 2"
    plan += " RULE loud ON s WHEN k = 'b' DO ALERT 'siren'"
    write(tmp_path, plan_rql=plan, s_csv="k\na\nb\na\n", tocsin_tickets_py=action, siren_py=sink)
    with Webhook() as siren:
        write(tmp_path, tocsin_toml=f'[sinks.siren]\ntype = "siren"\nurl = "{siren.url}"')
        tocsin(tmp_path, "run", "plan.rql", PYTHONPATH=str(tmp_path), no_proxy="127.0.0.1")
    lines = (tmp_path / "tickets.log").read_text().splitlines()
    assert [line.split()[1:] for line in lines] == [["1", "2"], ["1", "2"], ["2", "2"]]
    assert siren.accepted == [{"on": True}]
    shutil.rmtree(info)
    subprocess.run([sys.executable, "-c", test], cwd=tmp_path, check=True)

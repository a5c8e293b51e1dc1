"""What a command loads as it starts, and the machine code that is kept between starts."""

import subprocess
import sys

import pytest

from tests.support.command import ROOT, clean_environment, tocsin, write
from tocsin.common import disk_cache

HEAVY = ("numpy", "llvmlite", "numba", "tocsin.columns", "tocsin.kernels", "tocsin.engine")

PLUGIN = """
from tocsin.plugin import Aggregate, hookimpl
from tocsin_plugins.aggregates import basic as aggregates

@hookimpl
def register_aggregates():
    return [Aggregate("OWN_TOTAL", aggregates.register_aggregates()[0].bind)]
"""

KERNELS = """
from tocsin.kernels import kernel

@kernel
def twice(n: int) -> int:
    return 2 * n

@kernel
def thrice(n: int) -> int:
    return 3 * n
"""


def install(folder, package):
    """Makes a plugin of the package, for a process that has the folder on its path."""
    (info := folder / f"{package}-0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[tocsin]\n{package} = {package}\n")


def imported(log):
    return {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}


@pytest.mark.parametrize("arguments", [["--help"], ["check", ROOT / "examples/fleet/plan.rql"]], ids=["help", "check"])
def test_help_and_check_load_neither_numpy_nor_the_engine(arguments, tmp_path):
    write(tmp_path, totals_py=PLUGIN)
    install(tmp_path, "totals")
    modules = imported(tocsin(tmp_path, *arguments, PYTHONPROFILEIMPORTTIME="1", PYTHONPATH=str(tmp_path)).stderr)
    assert "tocsin.cli.printing" in modules
    assert not [module for module in modules if module.startswith(HEAVY)]


def test_the_cache_falls_back_to_the_users_folder_and_ignores_a_damaged_file(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(disk_cache, "folders", lambda: [tmp_path / "file/package", tmp_path / "home"])
    assert disk_cache.write("code", b"whole")
    assert disk_cache.read("code") == b"whole"
    (tmp_path / "home/code").write_bytes((tmp_path / "home/code").read_bytes()[:-1])
    assert disk_cache.read("code") is None


def test_the_cache_is_never_in_the_working_folder(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "here")
    assert all(folder.is_absolute() for folder in disk_cache.folders())


def test_a_worker_that_can_write_nowhere_compiles_in_children_and_never_loads_numba(tmp_path):
    (tmp_path / "fast").mkdir()
    write(tmp_path / "fast", __init___py="", loops_py=KERNELS)
    script = """
import sys
from pathlib import Path
from tocsin.common import disk_cache
from tocsin.kernels import ahead

disk_cache.folders = lambda: [Path("fast/loops.py/cache")]
ahead.import_kernels(["fast"])
print(ahead.compile_missing(), ahead.compile_missing())
from fast.loops import thrice, twice
print(twice(21), thrice(5), "numba" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert done.stdout == "2 0\n42 15 False\n", done.stderr
    assert done.stderr.count("set XDG_CACHE_HOME") == 1


def test_after_compile_nothing_is_left_to_compile(tmp_path):
    """A kernel whose name in the cache differed from process to process would be compiled at every start."""
    tocsin(tmp_path, "compile")
    again = tocsin(tmp_path, "compile", PYTHONPROFILEIMPORTTIME="1")
    assert again.stdout.endswith("of which 0 had to be compiled\n")
    assert "numba" not in imported(again.stderr)


def test_status_silences_and_the_list_of_rules_need_no_numpy():
    script = "import sys, tocsin.operations.status, tocsin.control.silences, tocsin.control.rules; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" not in modules

"""Tocsin as users get it: installed in a new environment, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.command import ROOT, clean_environment, objects
from tocsin.common import disk_cache


def run(*command, variables=None, **options):
    environment = clean_environment(**variables or {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Copies the work tree into a commit of its own, so that what is tested is what is here."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("processor", "plugins"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *command, cwd=copy)
    return copy


def as_wheel(repository, folder):
    """Builds a wheel, which must hold every module and data file of the source, and nothing else."""
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    [wheel] = folder.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    sources = run("git", "ls-files", "processor/tocsin", "plugins/tocsin_plugins", cwd=repository).stdout.split()
    assert packed == {path.partition("/")[2] for path in sources}
    assert {"tocsin/language/syntax/grammar.lark", "tocsin/schemas/v1/state.avsc"} <= packed
    return wheel


def as_git_address(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [as_wheel, pytest.param(as_git_address, marks=pytest.mark.long)])
@pytest.mark.slow
def test_the_installed_package_runs_the_example(package, repository, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    scripts = tmp_path / "env/bin"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        scripts / "python",
        "install",
        "--no-compile",
        package(repository, tmp_path),
    )
    shutil.copytree(ROOT / "examples/fleet", tmp_path / "fleet")
    readings = run(scripts / "python", "fleet/simulate.py", cwd=tmp_path).stdout
    if package is as_wheel:  # It borrows the checkout's machine code, and the long test compiles its own.
        (tmp_path / "cache/tocsin").mkdir(parents=True)
        (tmp_path / "cache/tocsin/compiled").symlink_to(disk_cache.folders()[0])
    command = [scripts / "tocsin", "run", "fleet/plan.rql", "--input", "readings=-"]
    log = run(*command, variables={"XDG_CACHE_HOME": str(tmp_path / "cache")}, cwd=tmp_path, input=readings).stderr
    assert "FIRING overheat [critical] device=pump-07" in log
    dump = log.partition("dump: ")[2].split()[0]
    records = objects(run(scripts / "tocsin", "dump", "show", dump, "--json").stdout)
    assert len(records) == 30
    assert records[20]["smooth"] > 90

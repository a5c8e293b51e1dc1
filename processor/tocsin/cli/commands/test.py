"""`tocsin test` runs users' tests of their rules."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from tocsin.bootstrap.plans import file_set, own_files
from tocsin.bootstrap.registry import load_catalog
from tocsin.cli import printing
from tocsin.common.errors import RunError, UsageError
from tocsin.language.errors import PlanError

if TYPE_CHECKING:
    from tocsin.files.inputs.parts.file_set import FileSet

_TEST_FILES = "*.test.toml"


TestFiles = Annotated[list[Path], Argument(metavar="FILE...", help=f"Files of tests, or folders of {_TEST_FILES}.")]


def test(files: TestFiles) -> None:
    """Run tests of rules, with no broker."""
    from tocsin.api.plan_texts import PlanText
    from tocsin.backtest.rule_tests import read_suite, run_case

    load, passed, failed = cache(partial(PlanText.load, catalog=load_catalog())), 0, 0
    for path, suite in [(path, read_suite(path)) for path in _test_files(files)]:
        plan_path = path.parent / suite.plan
        for case in suite.test:
            overrides = {name: str(value) for name, value in case.set.items()}
            try:
                plan = load(plan_path).checked(overrides)
                problems = run_case(case, suite, partial(_input_beside, path), plan, own_files(plan, plan_path))
            except RunError as error:
                problems = [str(error)]
            except UsageError as error:
                raise UsageError(f"{path}: {case.name}: {error}") from None
            except PlanError:
                printing.print_note(f"{path}: {case.name}:")
                raise
            passed += not problems
            failed += bool(problems)
            printing.say(f"{'FAIL' if problems else 'ok  '}  {path}: {case.name}", *(f"      {p}" for p in problems))
    printing.print_note(f"{passed:,} passed, {failed:,} failed")
    raise Exit(1 if failed else 0)


def _input_beside(suite: Path, places: Sequence[str]) -> "FileSet":
    from tocsin.files.inputs.parts.file_set import located

    if not places:
        raise UsageError("an input's list of files is empty")
    return file_set([located(place, suite.parent) for place in places], None)


def _test_files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not (found := sorted(path.rglob(_TEST_FILES)) if path.is_dir() else [path]):
            raise UsageError(f"there is no {_TEST_FILES} in {path}")
        files += found
    return files

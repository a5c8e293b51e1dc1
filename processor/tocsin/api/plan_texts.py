"""A `PlanText` is a plan that can be checked again with other values for its LETs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tocsin.api.inputs import plan_files
from tocsin.bootstrap.plans import read_plan
from tocsin.common.errors import UsageError
from tocsin.language.catalog import Catalog
from tocsin.language.check.plan import check
from tocsin.language.model.expressions import Constant
from tocsin.language.model.masks import Masker
from tocsin.language.model.plan import Plan
from tocsin.language.syntax.tree import Duration
from tocsin.plugin import did_you_mean

if TYPE_CHECKING:
    from tocsin.backtest.history import Trial
    from tocsin.files.inputs.parts.file_set import Input


class PlanText:
    """This holds a plan as it was written. Only plans that have one catalog can share a read of the data."""

    def __init__(self, text: str, origin: str, catalog: Catalog) -> None:
        """`origin` is the path that messages show, and that the plan's own paths start from. Raises `PlanError`."""
        self.origin = origin
        self.as_written = check(text, catalog, origin)

    @staticmethod
    def load(path: Path, catalog: Catalog) -> "PlanText":
        return PlanText(read_plan(path), str(path), catalog)

    def let(self, name: str) -> Constant | Duration:
        """Returns a LET's value as it was written. Raises `UsageError` if there is no such LET."""
        if name not in (lets := self.as_written.scope.lets):
            advice = f"it has {', '.join(lets)}" if lets else f"write LET {name} = ..., and use ?{name}"
            hint = "it is a VAR" if name in self.as_written.variables else did_you_mean(name, lets) or advice
            raise UsageError(f"{self.origin} has no LET {name} to set: {hint}")
        return lets[name]

    def checked(self, overrides: Mapping[str, str]) -> Plan:
        """Returns the checked plan, with `overrides` as the literals of its LETs."""
        for name in overrides:
            self.let(name)
        plan = self.as_written
        if overrides:
            return check(plan.text, plan.catalog, self.origin, overrides)
        return replace(plan, masker=Masker())  # A replay may give it an app's secret, which the next one must not have.

    def trial(self, overrides: Mapping[str, str], inputs: "Mapping[str, Input]", config: Path | None) -> "Trial":
        """Returns the plan with its own files, and with those of the inputs that it declares."""
        from tocsin.backtest.history import Trial

        plan = self.checked(overrides)
        return Trial(plan, plan_files(plan, Path(self.origin), inputs, config))

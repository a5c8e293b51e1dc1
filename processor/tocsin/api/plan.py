"""`Plan` is a checked plan, which can be backtested from Python."""

import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tocsin.api.calls import logged_warnings, plugins_of, public, warn
from tocsin.api.inputs import declared_names, python_inputs
from tocsin.api.plan_texts import PlanText
from tocsin.api.values import Length, Moment, items_of, length_text, literal, moment_text
from tocsin.bootstrap.plans import input_store, read_plan
from tocsin.bootstrap.registry import load_catalog, naming_plugins
from tocsin.bootstrap.settings import configured_plugins
from tocsin.common.errors import UsageError

if TYPE_CHECKING:
    from tocsin.api.result import Result

StrPath = str | os.PathLike[str]
_FOR_A_FILE = "for a file, use Plan.load(path)"


class Plan:
    """A plan has been checked, and never changes. It can be backtested any number of times."""

    @public
    def __init__(
        self,
        text: Annotated[str, _FOR_A_FILE],
        *,
        plugins: Iterable[object] = (),
        name: str = "plan",
        config: StrPath | None = None,
    ) -> None:
        """Checks the text, and raises `PlanError` for its mistakes.

        `plugins` are modules, paths of Python files or decorated functions, used beside the installed plugins. `name`
        is what messages call the plan, and a path that its own paths start from. `config` is the file of settings, if
        not ./tocsin.toml.
        """
        if text.endswith(".rql") and not _is_plan_text(text):
            raise UsageError(f"Plan takes a plan's text: {_FOR_A_FILE}")
        self._config = None if config is None else Path(config)
        self._given_plugins = plugins_of(plugins)
        self._plugins = [*configured_plugins(self._config), *self._given_plugins]
        with naming_plugins(self._plugins):
            self._text = PlanText(text, name, load_catalog(self._plugins))

    @classmethod
    @public
    def load(cls, path: StrPath, *, plugins: Iterable[object] = (), config: StrPath | None = None) -> "Plan":
        """Reads a plan's file and checks it. Paths in the plan start from that file's folder."""
        if _is_plan_text(path):
            raise UsageError("Plan.load takes a file's path: for a plan's text, use Plan(text)")
        return cls(read_plan(Path(path)), plugins=plugins, name=os.fspath(path), config=config)

    @property
    def text(self) -> str:
        return self._text.as_written.text

    @property
    def inputs(self) -> list[str]:
        """Returns the names of the declared streams and tables."""
        return declared_names(self._text.as_written)

    @property
    def streams(self) -> list[str]:
        return list(self._text.as_written.streams)

    @property
    def rules(self) -> list[str]:
        return [rule.name for rule in self._text.as_written.rules]

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan goes to another process as its text, and is checked again there."""
        return partial(Plan, plugins=self._given_plugins, name=self._text.origin, config=self._config), (self.text,)

    def __repr__(self) -> str:
        return (
            f"<Plan {self._text.origin!r}: streams {', '.join(self.streams)}; rules {', '.join(self.rules) or 'none'}>"
        )

    @public
    def backtest(
        self,
        inputs: Any = None,
        *,
        brokers: str | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        set: Mapping[str, Any] | None = None,
        sweep: Mapping[str, Iterable[Any]] | None = None,
        against: "Plan | StrPath | None" = None,
        incidents: Any = None,
        incidents_zone: str | None = None,
        pages: bool = False,
        zone: str | None = None,
        order: Literal["time", "file"] | None = None,
        app: str | None = None,
        warm_up: Length | None = None,
        late: Length | None = None,
        processes: int = 1,
        out: StrPath | None = None,
        streams: bool = False,
    ) -> "Result":
        """Returns what the plan would have fired. No command runs and no alert is sent.

        `inputs` has a frame, an Arrow stream, a list of dicts or a path for each stream and table, by name. A plan with
        one stream needs no name. Without inputs, the plan's topics are read from `brokers`, by `processes` processes.

        Firings count from `start` until `end`. `set` gives LETs other values, and `sweep` has several to try for each.
        `against` is a plan to compare with, and `incidents` are what really happened. The rest are as the options of
        `tocsin backtest`.

        Raises `UsageError` for a wrong argument, and `RunError` if the run fails or every record is refused. A result
        that has `warnings` comes with a `BacktestWarning`.
        """
        from tocsin.api.backtests import Request, open_backtest
        from tocsin.api.histories import Reading
        from tocsin.api.result import Result
        from tocsin.backtest.times import parse_period
        from tocsin.files.inputs.given import as_input
        from tocsin.files.inputs.parts.file_set import FileSet, is_pipe

        if processes < 1:
            raise UsageError(f"processes= takes a whole number above zero, and not {processes!r}")
        lengths = length_text(warm_up, "warm_up="), length_text(late, "late=")
        plugins = [*self._plugins, *(against._plugins if isinstance(against, Plan) else ())]
        with ExitStack() as held, logged_warnings() as logged, naming_plugins(plugins):
            baseline = self._baseline(against)
            declared = declared_names(*(text.as_written for text in (self._text, baseline) if text))
            request = Request(
                plan=self._text,
                reading=Reading(brokers, app, *lengths, order, self._config, processes),
                period=parse_period(moment_text(start, "start="), moment_text(end, "end=")),
                overrides={name: self._literal(name, value) for name, value in _by_let(set, "set=").items()},
                sweep={
                    name: [self._literal(name, value) for value in items_of(values, f"the sweep of {name}")]
                    for name, values in _by_let(sweep, "sweep=").items()
                },
                against=baseline,
                inputs=python_inputs(self._by_stream(inputs), declared, self._config),
                incidents=None if incidents is None else as_input(incidents, "incidents", input_store(self._config)),
                incidents_zone=incidents_zone,
                pages=pages,
                zone=zone,
                out=None if out is None else Path(out),
                streams=streams,
            )
            places = (place for each in request.inputs.values() if isinstance(each, FileSet) for place in each.places)
            backtest = held.enter_context(open_backtest(request, rereads=any(map(is_pipe, places))))
            result = Result(backtest, request.out, plugins, logged)
            weakref.finalize(result, held.pop_all().close)  # Streams and the report read the history again.
        warn(result.warnings)
        return result

    def _literal(self, name: str, value: Any) -> str:
        return literal(value, name, self._text.let(name))

    def _by_stream(self, inputs: Any) -> Mapping[str, Any]:
        if inputs is None or isinstance(inputs, Mapping):
            return inputs or {}
        sources = self._text.as_written.sources
        if len(streams := [source for source in sources if source.file is None] or sources) != 1:
            example = ", ".join(f"{source.name!r}: ..." for source in streams)
            raise UsageError(f"the plan has several streams, so say which each input is for: {{{example}}}")
        return {streams[0].name: inputs}

    def _baseline(self, against: "Plan | StrPath | None") -> PlanText | None:
        """Returns the plan to compare with. It gets this plan's catalog if it can, so that one read serves both."""
        catalog = self._text.as_written.catalog
        if isinstance(against, Plan):
            theirs, is_alike = against._text, against._plugins == self._plugins
            name = "against" if against is not self and theirs.origin == self._text.origin == "plan" else theirs.origin
            return PlanText(against.text, name, catalog if is_alike else theirs.as_written.catalog)
        if against is not None and (not isinstance(against, str | os.PathLike) or _is_plan_text(against)):
            raise UsageError("against= takes a Plan, or the path of a plan's file")
        return None if against is None else PlanText.load(Path(against), catalog)


def _is_plan_text(given: object) -> bool:
    return isinstance(given, str) and "DECLARE" in given.upper().split()


def _by_let(values: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise UsageError(f"{name} takes a dict whose keys are the names of LETs, and not a {type(values).__name__}")
    return {str(let).removeprefix("?"): value for let, value in (values or {}).items()}

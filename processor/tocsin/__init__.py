"""Rules, alerts and evidence on Kafka topics.

`Plan` checks a plan and backtests it, and `App` works with one that is running.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# Every command and worker imports this package, so a name's module is imported only when the name is first used.
_MODULES = {
    "App": "tocsin.api.app",
    "Conflict": "tocsin.control.rules",
    "BacktestWarning": "tocsin.common.errors",
    "Plan": "tocsin.api.plan",
    "Result": "tocsin.api.result",
    "Table": "tocsin.api.table",
    "PlanError": "tocsin.language.errors",
    "RunError": "tocsin.common.errors",
    "UsageError": "tocsin.common.errors",
}

if TYPE_CHECKING:
    from tocsin.api.app import App as App
    from tocsin.api.plan import Plan as Plan
    from tocsin.api.result import Result as Result
    from tocsin.api.table import Table as Table
    from tocsin.common.errors import BacktestWarning as BacktestWarning
    from tocsin.common.errors import RunError as RunError
    from tocsin.common.errors import UsageError as UsageError
    from tocsin.control.rules import Conflict as Conflict
    from tocsin.language.errors import PlanError as PlanError
else:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES} - {"TYPE_CHECKING", "import_module"})

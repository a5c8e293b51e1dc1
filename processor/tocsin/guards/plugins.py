"""The plugin registry calls this module to put the right guard around what another package registers."""

from typing import Any

from tocsin.guards.aggregates import guarded_aggregate
from tocsin.guards.formats import guarded_format
from tocsin.guards.functions import guarded_function
from tocsin.guards.guard import Guard
from tocsin.plugin import Aggregate, Format, Function


def guarded(item: Any, module: str) -> Any:
    """Returns a function, an aggregate or a format with its guard. Other kinds of plugin are returned as they are."""
    match item:
        case Function():
            return guarded_function(item, Guard(f"function {item.name}", module))
        case Aggregate():
            return guarded_aggregate(item, Guard(f"aggregate {item.name}", module))
        case Format():
            return guarded_format(item, Guard(f"format {item.name}", module))
    return item

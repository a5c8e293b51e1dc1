"""This package is all of Tocsin that a plugin may import. Import from here, never from its private modules.

A plugin is a module with `@hookimpl` functions, which `Hooks` lists. They return an `Action` (what follows DO), a
`SinkType` (where alerts go), a `Format` (how payloads are read and written), a `Function`, an `Aggregate`, or a `Mode`
(how a watched query is sent). The docstring of each gives its contract. A function that is marked `@batch` or
`@stateful` needs no hook.

Plugin code runs in one of two places. The engine calls functions, aggregates, decoders, encoders and the pure half of
actions. It does so on a worker's loop, on a backfill's own thread, and again after a crash and in backtests. So that
code must not block, must be deterministic, and may be called on several threads at once. Sinks and destinations are
called after the commit, on delivery threads, where they may block and do I/O.

Times and durations are whole microseconds, unless a name says `seconds`. `Type` says how values are held.
"""

from tocsin.plugin._actions import (
    Action,
    ArgumentError,
    Call,
    Context,
    FiringContext,
    Kind,
    Needs,
    Offset,
    Outbox,
    Parameter,
    Span,
)
from tocsin.plugin._avro_guard import AvroGuard
from tocsin.plugin._avro_types import with_read_types
from tocsin.plugin._collections import MOST_ITEMS
from tocsin.plugin._compute import Aggregate, Bag, Fold, Function, Operands, Over, Sketch, Summariser, Tally
from tocsin.plugin._connect import CONNECT_TIMES, COUNTS, DELETE_MARKS
from tocsin.plugin._convert import converter, from_text, unscaled_decimal
from tocsin.plugin._decimals import WIDE_DECIMALS, fit_decimal
from tocsin.plugin._decoded import Decoded, Unreadable
from tocsin.plugin._decorators import batch, stateful
from tocsin.plugin._delivery import Destination, Notice, Pager, RateLimit, Reject, Retry, Services, Sink, SinkType
from tocsin.plugin._documents import DocumentReader, members
from tocsin.plugin._firing import SEVERITIES, Capture, Firing, Status
from tocsin.plugin._formats import DocumentFormat, Format, Use
from tocsin.plugin._hooks import Hooks, hookimpl
from tocsin.plugin._http import Endpoint, http_failure
from tocsin.plugin._json_text import exact_number, parse_json
from tocsin.plugin._modes import Backlog, Mode, Update
from tocsin.plugin._numpy import without_numpy
from tocsin.plugin._paths import Having, Path, Step, first_members, walk
from tocsin.plugin._routes import Route
from tocsin.plugin._text import did_you_mean, path_name, show
from tocsin.plugin._time import (
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    SECOND,
    TIME_MAX,
    TIME_MIN,
    DayOrMonth,
    epoch_time,
    format_duration,
    format_time,
    from_datetime,
    has_day_first,
    parse_time,
    to_datetime,
)
from tocsin.plugin._time_fields import time_parser
from tocsin.plugin._values import (
    LONGEST_STRING,
    WHOLE_MAX,
    WHOLE_MIN,
    Field,
    Type,
    check_value,
    from_number,
    quote,
    to_json,
)
from tocsin.plugin._zones import time_zone, zone_hint

__all__ = [
    "CONNECT_TIMES",
    "COUNTS",
    "DAY",
    "DELETE_MARKS",
    "HOUR",
    "LONGEST_STRING",
    "MILLISECOND",
    "MINUTE",
    "MOST_ITEMS",
    "SECOND",
    "SEVERITIES",
    "TIME_MAX",
    "TIME_MIN",
    "WHOLE_MAX",
    "WHOLE_MIN",
    "WIDE_DECIMALS",
    "Action",
    "Aggregate",
    "ArgumentError",
    "AvroGuard",
    "Backlog",
    "Bag",
    "Call",
    "Capture",
    "Context",
    "DayOrMonth",
    "Decoded",
    "Destination",
    "DocumentFormat",
    "DocumentReader",
    "Endpoint",
    "Field",
    "Firing",
    "FiringContext",
    "Fold",
    "Format",
    "Function",
    "Having",
    "Hooks",
    "Kind",
    "Mode",
    "Needs",
    "Notice",
    "Offset",
    "Operands",
    "Outbox",
    "Over",
    "Pager",
    "Parameter",
    "Path",
    "RateLimit",
    "Reject",
    "Retry",
    "Route",
    "Services",
    "Sink",
    "SinkType",
    "Sketch",
    "Span",
    "Status",
    "Step",
    "Summariser",
    "Tally",
    "Type",
    "Unreadable",
    "Update",
    "Use",
    "batch",
    "check_value",
    "converter",
    "did_you_mean",
    "epoch_time",
    "exact_number",
    "first_members",
    "fit_decimal",
    "format_duration",
    "format_time",
    "from_datetime",
    "from_number",
    "from_text",
    "has_day_first",
    "hookimpl",
    "http_failure",
    "members",
    "parse_json",
    "parse_time",
    "path_name",
    "quote",
    "show",
    "stateful",
    "time_parser",
    "time_zone",
    "to_datetime",
    "to_json",
    "unscaled_decimal",
    "walk",
    "with_read_types",
    "without_numpy",
    "zone_hint",
]

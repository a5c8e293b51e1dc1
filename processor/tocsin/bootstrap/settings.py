"""Reads the settings. A flag overrides a TOCSIN_* variable, which overrides tocsin.toml."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tocsin.common.errors import UsageError
from tocsin.language.catalog import Catalog
from tocsin.plugin import SECOND, Sink, did_you_mean

if TYPE_CHECKING:
    from tocsin.kafka.client.cluster import Cluster
    from tocsin.kafka.topics.app_topics import Names
    from tocsin.runner.reading.idleness import Waits
    from tocsin.runner.startup.options import RescalingOptions
    from tocsin.server.queries.listeners import Limits
    from tocsin.server.riemann.options import RiemannOptions

DEFAULT_FILE = Path("tocsin.toml")
_PREFIX = "TOCSIN_"
TEXTS = ("brokers", "app", "instance", "from", "workers", "listen", "log_format", "idle_allowance", "warm_up")
TABLES = ("kafka", "registry", "sinks", "dumps", "rules", "server", "riemann", "system")
LISTS = ("plugins",)
DUMPS, RULES, SYSTEM = ("url", "link", "options"), ("actions",), ("pass_env",)
EVERY_SINK = ("type", "limit", "dump_link", "renamed_from")
"""Tocsin reads these settings of every sink itself, and doesn't pass them to the sink's plugin."""
APP = ("name", "notify", "heartbeat", "on_input_change", "partitioner", "settle")
_APP_TEXTS = tuple(f"app_{name}" for name in APP[1:])
SERVER_TEXTS = ("listen", "url", "token", "write_token")


@dataclass
class Settings:
    """Holds the merged settings, and converts each when it is asked for. A wrong one then raises `UsageError`.

    `secret_variables` names the environment variables that were read through `{ env = "NAME" }`.
    """

    values: dict[str, Any] = field(repr=False)
    secret_variables: set[str]

    def get(self, name: str) -> str | None:
        value: str | None = self.values.get(name)
        return value

    def require(self, name: str) -> str:
        if not (value := self.get(name)):
            raise UsageError(f"give --{name}, or set {_PREFIX}{name.upper()} or {name} in {DEFAULT_FILE}")
        return value

    @property
    def names(self) -> "Names":
        from tocsin.kafka.topics.app_topics import Names

        return Names(self.require("app"))

    def connect(self) -> "Cluster":
        from tocsin.kafka.client.clients import Clients
        from tocsin.kafka.client.cluster import Cluster

        return Cluster(Clients(self.require("brokers"), self.kafka))

    def open_app(self) -> "tuple[Cluster, Names]":
        """Returns the cluster and the app's names. A missing app name is reported before anything connects."""
        names = self.names
        return self.connect(), names

    @property
    def kafka(self) -> dict[str, Any]:
        """The properties for every Kafka client, by librdkafka's dotted names."""
        from tocsin.kafka.client.msk_iam import with_iam_login

        return with_iam_login(_flatten(self.values["kafka"]), self.get("brokers") or "")

    @property
    def plugins(self) -> list[Path]:
        """The files of plugins to load beside the installed ones."""
        return list(self.values.get("plugins", ()))

    @property
    def registry(self) -> dict[str, Any]:
        return dict(self.values["registry"])

    @property
    def waits(self) -> "Waits":
        """How long a worker waits before it counts a partition as idle."""
        from tocsin.backtest.times import parse_length
        from tocsin.runner.reading.idleness import Waits

        return Waits(parse_length(text, "idle_allowance")) if (text := self.get("idle_allowance")) else Waits()

    @property
    def stops_on_input_change(self) -> bool:
        choice = self.get("app_on_input_change") or "continue"
        _check_known([choice], ("continue", "stop"), "[app] on_input_change can't be")
        return choice == "stop"

    @property
    def rescaling(self) -> "RescalingOptions":
        from tocsin.backtest.times import parse_length
        from tocsin.kafka.client.partitioners import PARTITIONERS
        from tocsin.runner.startup.options import RescalingOptions

        partitioner, settle = self.get("app_partitioner") or None, self.get("app_settle")
        _check_known(filter(None, [partitioner]), PARTITIONERS, "the partitioner can't be")
        if not settle:
            return RescalingOptions(partitioner=partitioner)
        return RescalingOptions(0 if settle == "0" else parse_length(settle, "[app] settle") / SECOND, partitioner)

    @property
    def warm_up(self) -> int | None:
        from tocsin.backtest.times import parse_warm_up

        return parse_warm_up(self.get("warm_up"), "--warm-up")

    def server_limits(self) -> "Limits":
        from tocsin.server.queries.listeners import Limits

        table = self.values["server"]
        _check_known(table, [*SERVER_TEXTS, *(each.name for each in fields(Limits))], "[server] has no setting")
        limits = {name: str(value) for name, value in table.items() if name not in SERVER_TEXTS}
        for name, text in limits.items():
            if not (text.isdecimal() and len(text) < 10 and int(text)):
                raise UsageError(f"[server] {name} must be a whole number above zero")
        return Limits(**{name: int(text) for name, text in limits.items()})

    def riemann(self, listen: str | None) -> "RiemannOptions":
        """Returns the options under `[riemann]`, with the address that a flag gave, if any."""
        from tocsin.server.riemann.options import RiemannOptions

        table = self.values["riemann"]
        _check_known(table, [each.name for each in fields(RiemannOptions)], "[riemann] has no setting")
        return RiemannOptions.of(table | ({"listen": listen} if listen else {}))

    def stored_actions(self, catalog: Catalog) -> list[str]:
        """Returns the names of the actions that stored rules may use."""
        names = self.values["rules"].get("actions", ["ALERT", "DUMP", "SET"])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise UsageError('[rules] actions is a list, such as ["ALERT", "DUMP"]')
        _check_known([name.upper() for name in names], catalog.actions, "[rules] actions: there is no action")
        return sorted({name.upper() for name in names})

    def sinks(self, catalog: Catalog) -> dict[str, Sink]:
        """Creates each sink under `[sinks]`, and those that need no settings, such as `log`."""
        return {name: create_sink(name, table, catalog) for name, table in self.sink_tables(catalog).items()}

    def sink_tables(self, catalog: Catalog) -> dict[str, dict[str, Any]]:
        """Returns the table of each sink, which has at least a `type`."""
        types = {type.name: type for type in catalog.sinks.values()}
        tables: dict[str, dict[str, Any]] = {name: {"type": name} for name, type in types.items() if type.predefined}
        for name, table in self.values["sinks"].items():
            if not isinstance(table, dict) or not isinstance(table.get("type"), str):
                raise UsageError(f"[sinks.{name}] needs a type: one of {', '.join(types)}")
            tables[name] = table
        return tables


def create_sink(name: str, table: Mapping[str, Any], catalog: Catalog) -> Sink:
    types = {type.name: type for type in catalog.sinks.values()}
    _check_known([table["type"]], types, f"[sinks.{name}]: there is no sink type")
    # A plugin that doesn't declare a concurrency may have a setting of that name for itself.
    type = types[table["type"]]
    ours = EVERY_SINK if type.concurrency is None else (*EVERY_SINK, "concurrency")
    own = {setting: value for setting, value in table.items() if setting not in ours}
    try:
        return type.create(own)
    except ValueError as error:
        hint = f". A {type.name} sink takes one notice at a time" if "concurrency" in own else ""
        raise UsageError(f"[sinks.{name}]: {error}{hint}") from None


def load_settings(file: Path | None, **flags: str | None) -> Settings:
    """Returns the settings, with their secrets read. A flag of None counts as not given.

    The file is `file`, or else TOCSIN_CONFIG, or else ./tocsin.toml if it exists. Raises `UsageError` for a setting in
    the file that Tocsin doesn't know.
    """
    return _load(file, flags, needs_secrets=True)


def load_without_secrets(file: Path | None, **flags: str | None) -> Settings:
    """Does the same as `load_settings`, and takes a secret that can't be read as empty."""
    return _load(file, flags, needs_secrets=False)


def configured_plugins(file: Path | None) -> list[Path]:
    """Returns the setting `plugins` alone, so that a command that needs no other isn't stopped by a wrong one."""
    path, is_named = _located(file)
    try:
        values = _read(path) if is_named or path.exists() else {}
    except UsageError:
        if not path.is_file() or re.search(rb"^\s*plugins\s*=", path.read_bytes(), re.MULTILINE):
            raise
        values = {}
    return _plugin_files(values, path)


def _plugin_files(values: Mapping[str, Any], path: Path) -> list[Path]:
    if (listed := os.environ.get(f"{_PREFIX}PLUGINS")) is not None:
        return [Path(name.strip()) for name in listed.split(",") if name.strip()]
    if not isinstance(names := values.get("plugins", []), list) or not all(isinstance(name, str) for name in names):
        raise UsageError(f'{path}: plugins is a list of files, such as ["model.py"]')
    return [path.parent / name for name in names]


def _located(file: Path | None) -> tuple[Path, bool]:
    """Returns the settings' file, and whether the user has named it."""
    named = file or os.environ.get(f"{_PREFIX}CONFIG")
    return Path(named or DEFAULT_FILE), bool(named)


def _load(file: Path | None, flags: Mapping[str, str | None], needs_secrets: bool) -> Settings:
    path, is_named = _located(file)
    values = _read(path) if is_named or path.exists() else {}
    _check_known(values, (*TEXTS, *LISTS, *TABLES), f"{path}: there is no setting")
    values["plugins"] = _plugin_files(values, path)
    for name in TABLES:
        if not isinstance(values.setdefault(name, {}), dict):
            raise UsageError(f"{path}: {name} must be a table, [{name}]")
    for name, known in (("dumps", DUMPS), ("rules", RULES), ("system", SYSTEM)):
        _check_known(values[name], known, f"{path}: [{name}] has no setting")
    _spread_app_table(values, path)
    _apply_variables(values)
    values |= {name: value for name, value in flags.items() if value is not None}
    secrets: set[str] = set()
    values = {name: _read_secrets(value, name, secrets, needs_secrets) for name, value in values.items()}
    values |= {name: str(values[name]) for name in ("workers", "listen", "warm_up") if type(values.get(name)) is int}
    for name in (*TEXTS, *_APP_TEXTS):
        if not isinstance(values.get(name, ""), str):
            raise UsageError(f"{path}: {name.replace('app_', '[app] ')} must be text in quotes")
    return Settings(values, secrets)


def _spread_app_table(values: dict[str, Any], path: Path) -> None:
    """Turns a table `[app]` into flat settings: its `name` becomes `app`, `notify` becomes `app_notify`, and so on."""
    if isinstance(table := values.get("app"), dict) and table.keys() not in ({"env"}, {"file"}):
        _check_known(values.pop("app"), APP, f"{path}: [app] has no setting")
        values |= {"app" if name == "name" else f"app_{name}": value for name, value in table.items()}


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except ValueError as error:
        both = re.search(r"^\s*app\s*=.*^\s*\[app\]", path.read_text(errors="replace"), re.MULTILINE | re.DOTALL)
        hint = '. With a table [app], the app\'s name goes into it, as name = "..."' if both else ""
        raise UsageError(f"{path}: {error}{hint}") from None


def _check_known(names: Iterable[str], known: Collection[str], message: str) -> None:
    """Raises `UsageError`, with a suggestion, for the first of the names that isn't known."""
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"the choices are {', '.join(known)}"
            raise UsageError(f"{message} {name!r}: {hint}")


def _apply_variables(values: dict[str, Any]) -> None:
    """Overrides the values with the TOCSIN_* variables.

    Unknown ones are ignored, since Kubernetes sets TOCSIN_PORT and the like for a service of that name.
    """
    for variable, value in os.environ.items():
        if not variable.startswith(_PREFIX):
            continue
        name = variable.removeprefix(_PREFIX).lower()
        table, _, rest = name.partition("_")
        if name in TEXTS or name in _APP_TEXTS:
            values[name] = value
        elif name in ("rules_actions", "system_pass_env"):
            values[table][rest] = value.replace(",", " ").split()
        elif name in ("dumps_url", "dumps_link"):
            values["dumps"][rest] = value
        elif table == "kafka" and not rest.startswith(("service_", "port")):
            values["kafka"].pop(rest.replace("_", "."), None)
            values["kafka"][rest.replace("_", ".")] = value
        elif table in ("registry", "server", "riemann") and not rest.startswith(("service_", "port")):
            values[table][rest] = value
        elif table == "sinks" and "_" in rest:
            setting = next((each for each in EVERY_SINK if rest.endswith(f"_{each}")), rest.rpartition("_")[2])
            sink = rest.removesuffix(f"_{setting}")
            sink = next((known for known in values["sinks"] if known.lower().replace("-", "_") == sink), sink)
            if isinstance(settings := values["sinks"].setdefault(sink, {}), dict):
                settings[setting] = value


def _read_secrets(value: Any, where: str, secrets: set[str], required: bool) -> Any:
    """Replaces { env = "NAME" } and { file = "PATH" } by what they name, and adds each NAME to `secrets`."""
    match value:
        case {"env": str(variable), **rest} if not rest:
            secrets.add(variable)
            if required and variable not in os.environ:
                raise UsageError(f"the setting {where} names the variable {variable}, which is not set")
            return os.environ.get(variable, "")
        case {"file": str(path), **rest} if not rest:
            try:
                return Path(path).read_text().rstrip("\r\n")
            except (OSError, UnicodeError) as error:
                if not required:
                    return ""
                reason = type(error).__name__
                raise UsageError(f"the setting {where} names the file {path}, which can't be read: {reason}") from None
        case dict():
            return {name: _read_secrets(item, f"{where}.{name}", secrets, required) for name, item in value.items()}
    return value


def _flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns a table with dotted names, since TOML reads an unquoted `session.timeout.ms` as nested tables."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat

"""Gives every command the option --plugin, and the plugins that the settings name."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from tocsin.bootstrap.registry import adding_plugins
from tocsin.bootstrap.settings import configured_plugins
from tocsin.common.errors import UsageError

PluginFiles = Annotated[list[Path] | None, Option("--plugin", metavar="FILE", help="Load this Python file's plugins.")]


def add_plugin_option(commands: Typer) -> None:
    """Adds the option to each command of the group, and of the groups in it."""
    for command in commands.registered_commands:
        assert command.callback
        command.callback = _with_plugins(command.callback)
    for group in commands.registered_groups:
        assert group.typer_instance
        add_plugin_option(group.typer_instance)
        if (own := group.typer_instance.registered_callback) and own.callback:
            own.callback = _with_plugins(own.callback)


def _with_plugins(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def run(*, plugin: list[Path] | None = None, **own: Any) -> Any:
        if plugin and (following := getattr(own.get("context"), "invoked_subcommand", None)):
            raise UsageError(f"put the options after {following}")
        with adding_plugins(lambda: [*configured_plugins(own.get("config")), *(plugin or ())]):
            return command(**own)

    # Typer reads the options from the signature.
    option = Parameter("plugin", Parameter.KEYWORD_ONLY, default=None, annotation=PluginFiles)
    vars(run)["__signature__"] = signature(command).replace(
        parameters=[*signature(command).parameters.values(), option]
    )
    run.__annotations__ = command.__annotations__ | {"plugin": PluginFiles}
    return run

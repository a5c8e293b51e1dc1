"""Implements `SYSTEM 'command' [TIMEOUT d] [WITHIN d]`."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from typing import Any

from tocsin.plugin import (
    SECOND,
    Action,
    ArgumentError,
    Call,
    Destination,
    Firing,
    FiringContext,
    Kind,
    Needs,
    Parameter,
    Reject,
    Services,
    format_time,
    hookimpl,
    show,
)

DEFAULT_TIMEOUT = 30 * SECOND
# The kernel refuses a large environment. Standard input always has the whole firing.
MAX_VARIABLE_LENGTH = 4096
MAX_ENVIRONMENT_LENGTH = 65_536
MAX_COMMAND_BYTES = 16_384
STDERR = 2


class System(Action):
    """This action runs a shell command once its firing is committed."""

    name = "SYSTEM"
    parameters = (Parameter("command", Kind.TEXT),)
    options = (Parameter("timeout", Kind.DURATION), Parameter("within", Kind.DURATION))

    def prepare(self, call: Call) -> Needs:
        if not call.arguments["command"].strip():
            raise ArgumentError("the command is empty", "command")
        if len(call.arguments["command"].encode()) > MAX_COMMAND_BYTES:
            raise ArgumentError(f"a command is at most {MAX_COMMAND_BYTES:,} bytes", "command", "put it in a script")
        return Needs(target=_target(call))

    def fire(self, call: Call, context: FiringContext) -> None:
        context.emit(_target(call), dict(call.arguments))

    def could_emit(self, call: Call, target: str, payload: Any) -> bool:
        names = [parameter.name for parameter in (*self.parameters, *self.options)]
        same = isinstance(payload, dict) and all(payload.get(name) == call.arguments.get(name) for name in names)
        return same and target == _target(call)

    def connect(self, target: str, services: Services) -> Destination:
        return _Shell(services)


def _target(call: Call) -> str:
    """Returns a target of the rule's own, so that its commands run in order and wait for no other rule's."""
    return f"{call.stream}.{call.rule}"


@dataclass(frozen=True)
class _Shell:
    """This destination runs a command and waits for it. A command that fails raises Reject, and so is not run again."""

    services: Services

    def deliver(self, firing: Firing, payload: Any) -> None:
        if "within" in payload and time.time() * SECOND - firing.time > payload["within"]:
            raise Reject(f"skipped: the event of {format_time(firing.time)} is older than WITHIN allows")
        timeout = payload.get("timeout", DEFAULT_TIMEOUT) / SECOND
        command, env = payload["command"], {**self.services.environment, **self._variables(firing)}
        # The input is a file and not a pipe, so that a command which never reads can't block us.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(json.dumps(firing.to_json()).encode() + b"\n")
            stdin.seek(0)
            shell = subprocess.Popen(command, shell=True, stdin=stdin, stdout=STDERR, env=env, start_new_session=True)
        try:
            code = shell.wait(timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
            raise Reject(f"the command was killed at its time-out of {timeout:g} s") from None
        if code:
            raise Reject(f"the command exited with code {code}")

    def _variables(self, firing: Firing) -> dict[str, str]:
        """Returns the firing as `TOCSIN_FIRING_*` variables, as many as fit in the environment."""
        shown = firing.to_json()
        values = {name: shown[name] for name in ("id", "episode", "rule", "stream", "index", "time", "status")}
        values["app"] = self.services.app
        values["key"] = next(iter(firing.key.values())) if len(firing.key) == 1 else firing.key or ""
        if path := firing.annotations.get("dump"):
            values["dump"] = self.services.address(path)
            values["link"] = self.services.link(path)
        values |= {f"field_{name}": value for name, value in (firing.key | firing.record).items()}
        variables, room = {}, MAX_ENVIRONMENT_LENGTH
        for name, value in values.items():
            text = "" if value is None else show(value).replace("\0", "")[:MAX_VARIABLE_LENGTH]
            if len(name) + len(text) <= room:
                room -= len(name) + len(text)
                variables["TOCSIN_FIRING_" + re.sub(r"[^A-Z0-9]", "_", name.upper())] = text
        return variables


@hookimpl
def register_actions() -> list[Action]:
    return [System()]

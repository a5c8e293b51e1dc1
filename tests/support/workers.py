"""Runs Tocsin on Kafka as its users do: as processes, in a folder with a plan and a tocsin.toml."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.topics import decode
from tests.support.waiting import PATIENCE, wait_for
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.topics.app_topics import Names
from tocsin.operations.status import status_of

_SCHEMAS = {
    "firings": "firing",
    "dumps": "file-part",
    "journal": "journal",
    "dead-letters": "dead-letter",
    "failed": "failure",
    "plans": "deployment",
}


class Process:
    def __init__(self, folder, number, arguments, python=sys.executable):
        self.arguments = arguments
        self._out, self._log = folder / f"{number}.out", folder / f"{number}.log"
        self._trap = folder / f"{number}.trap"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TOCSIN_")}
        path = os.pathsep.join(filter(None, [str(folder / "plugins"), os.environ.get("PYTHONPATH")]))
        environment |= {"PYTHONPATH": path, "TRAP_FILE": str(self._trap), "no_proxy": "127.0.0.1"}
        environment["PYTHONFAULTHANDLER"] = "1"
        with self._out.open("wb") as out, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, "-m", "tocsin", *arguments],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def output(self):
        return self._out.read_text()

    @property
    def objects(self):
        """The whole lines of JSON that it has printed."""
        return [json.loads(line) for line in self._out.read_bytes().split(b"\n")[:-1]]

    @property
    def id(self):
        return self._process.pid

    @property
    def running(self):
        return self._process.poll() is None

    @property
    def code(self):
        return self._process.poll()

    @property
    def trapped(self):
        """Whether a trap is set and has not sprung."""
        return self._trap.exists()

    @property
    def partitions(self):
        """Those of its latest assignment, or None before the first."""
        found = re.findall(r"running partitions (\[.*?\])|standing by", self.log)
        return json.loads(found[-1] or "[]") if found else None

    def get(self, path):
        """The status and text of one of its endpoints."""
        found = wait_for(lambda: re.search(r"health and metrics at http://([\d.:]+)", self.log), "the endpoints")
        assert self.running  # Or the port may be another's by now.
        with closing(HTTPConnection(found[1], timeout=PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples with those labels."""
        samples = [s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples]
        return sum(s.value for s in samples if s.name == f"tocsin_{name}" and labels.items() <= s.labels.items())

    def await_log(self, text, times=1):
        wait_for(lambda: not self.running or self.log.count(text) >= times, repr(text))
        assert self.log.count(text) >= times

    def ready(self):
        wait_for(lambda: not self.running or self.partitions is not None, "an assignment")
        assert self.running
        return self

    def wait(self):
        """Gives the exit code."""
        code = self._process.wait(PATIENCE)
        assert "Traceback" not in self.log
        return code

    def stop(self, code=0):
        self._process.terminate()
        assert self.wait() == code

    def kill(self):
        self._process.kill()
        self._process.wait()

    def send(self, number):
        self._process.send_signal(number)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        self.await_freeze()

    def await_freeze(self):
        def frozen():
            assert self.running
            return os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG)

        wait_for(frozen, "the worker to freeze")

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def set_trap(self, point, number=signal.SIGKILL):
        """It sends itself the signal at that point of its next commit of firings. With 0, it hangs there."""
        draft = self._trap.with_suffix(".draft")
        draft.write_text(f"{point} {int(number)}")
        draft.rename(self._trap)
        return self

    def clear_trap(self):
        self._trap.unlink(missing_ok=True)


class App:
    """One app, with topics of its own. Leaving the `with` ends its processes."""

    def __init__(self, kafka, folder):
        self.kafka = kafka
        self.folder = folder
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.input = f"{self.name}.in"
        self.output = f"{self.name}.out"
        self.settings = {"kafka": {}}
        """The tables of tocsin.toml, which is written anew for each command."""
        self.idle_allowance = None
        self.python = sys.executable
        self._processes = []
        info = folder / "plugins" / "mischief-0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mischief\nVersion: 0\n")
        (info / "entry_points.txt").write_text("[tocsin]\nmischief = mischief\n")
        shutil.copy(Path(__file__).with_name("mischief.py"), info.parent)

    def __enter__(self):
        return self

    def close(self):
        for process in self._processes:
            process.kill()

    def __exit__(self, *_):
        self.close()
        for process in self._processes:
            print(f"--- tocsin {' '.join(process.arguments)}\n{process.log[-6000:]}")  # Shown if the test failed.

    def plan(self, text, partitions=None):
        """`$APP.in` is the input topic, which is created if `partitions` is given."""
        (self.folder / "plan.rql").write_text(text.replace("$APP", self.name))
        if partitions:
            self.kafka.create(self.input, partitions)

    def add_plugin(self, name, source):
        (self.folder / f"plugins/{name}.py").write_text(source)
        with (self.folder / "plugins/mischief-0.dist-info/entry_points.txt").open("a") as entry_points:
            entry_points.write(f"{name} = {name}\n")

    def sink(self, name, **settings):
        self.settings[f"sinks.{name}"] = settings

    def send(self, records, **options):
        self.kafka.send(self.input, records, **options)

    def spawn(self, *arguments):
        lines = [f'brokers = "{self.kafka.address}"']
        lines += [f'idle_allowance = "{self.idle_allowance}"'] if self.idle_allowance else []
        for table, values in (self.settings | {"app": {"name": self.name} | self.settings.get("app", {})}).items():
            lines += [f"[{table}]", *(f'"{name}" = {json.dumps(value)}' for name, value in values.items())]
        draft = self.folder / "tocsin.draft"  # An earlier process may be reading the file.
        draft.write_text("\n".join(lines))
        draft.replace(self.folder / "tocsin.toml")
        self._processes.append(Process(self.folder, len(self._processes), arguments, self.python))
        return self._processes[-1]

    def command(self, *arguments, code=0):
        process = self.spawn(*arguments)
        assert process.wait() == code
        return process

    def start(self, *arguments):
        return self.spawn("run", "plan.rql", "--from", "start", *arguments)

    def run_to_end(self, *arguments, code=0):
        return self.command("run", "plan.rql", "--until-end", *arguments, code=code)

    def await_commit(self):
        """Of all the input so far."""
        wait_for(lambda: self.kafka.lag(self.name, self.input) == 0, "the input to be committed")

    def await_deliveries(self, but=0):
        """Until the commits show that no effect waits, so that a kill repeats none."""
        opened = self.opened()
        wait_for(lambda: sum(sum(p.waiting.values()) for p in status_of(*opened).partitions) == but, "the deliveries")

    def opened(self):
        """What the objects behind the commands take."""
        return Cluster(Clients(self.kafka.address, {})), Names(self.name)

    def await_shares(self, workers):
        """Until each partition runs on just one of the workers, and they have even shares."""
        everything = list(range(self.kafka.partitions(self.input)))

        def shared():
            assert all(worker.running for worker in workers)
            shares = [worker.partitions for worker in workers]
            if None in shares or max(map(len, shares)) - min(map(len, shares)) > 1:
                return False
            return sorted(number for share in shares for number in share) == everything

        wait_for(shared, "the workers to share the partitions")

    def firings(self):
        return self.command("firings", "--json").objects

    def stored(self, kind):
        """The committed records of one of the app's own topics."""
        return decode(_SCHEMAS[kind], self.kafka.read(f"{self.name}.{kind}"))

    def outputs(self):
        return [(message.key().decode(), json.loads(message.value())) for message in self.kafka.read(self.output)]

    def dumps(self):
        """The bytes of each file in the dump store, by path."""
        return files_in(self.folder / "dumps" / self.name)


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.avro")}

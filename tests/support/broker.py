"""A real Apache Kafka for tests and benchmarks. `python -m tests.support.broker` runs one by itself."""

import argparse
import atexit
import fcntl
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.kafka_jars import KAFKA_VERSION, BrokerError, kafka_jars
from tests.support.programs import FetchError, program

_HOST = "127.0.0.1"
_CLUSTER_ID = "dG9jc2luLXRlc3QtYnJrcg"
_START_SECONDS = 90


@contextmanager
def kafka_broker(port: int | None = None, brief: bool = False) -> Iterator[str]:
    """Yield the address of a broker that answers, or raise `BrokerError`.

    It is the one in TOCSIN_TEST_BROKERS, else a container, else a `MavenBroker`. One that is
    started here listens on `port` (by default a free one) and goes, with its data, on leaving.
    """
    if address := os.environ.get("TOCSIN_TEST_BROKERS"):
        if not _answers(address, seconds=15):
            raise BrokerError(f"TOCSIN_TEST_BROKERS names {address}, but no broker answers there.")
        yield address
    elif _docker_answers():
        with _container_broker(port) as address:
            yield address
    else:
        with MavenBroker(port, brief=brief) as broker:
            yield broker.address


@contextmanager
def shared_broker(folder: Path, at_exit: Callable[[Callable[[], None]], None]) -> Iterator[str]:
    """Yield one broker to all processes that name the folder. The first starts it, and ends it once none uses it."""
    address = folder / "broker.address"
    with _locked(folder / "broker.users", fcntl.LOCK_SH):
        with _locked(folder / "broker.starting", fcntl.LOCK_EX):
            if not address.exists():
                running = ExitStack()
                address.write_text(running.enter_context(kafka_broker(brief=True)))

                def end() -> None:
                    with running, _locked(folder / "broker.users", fcntl.LOCK_EX):
                        address.unlink()

                at_exit(end)
        yield address.read_text()


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield


class MavenBroker:
    """A broker in a child JVM, which keeps its address and data across restarts.

    `with` starts it and closes it. Every method blocks until it has taken effect.
    """

    def __init__(
        self,
        port: int | None = None,
        adapt: Callable[[dict[str, str]], dict[str, str]] = dict,
        brief: bool = True,
        java_options: Sequence[str] = ("-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"),
        classes: Sequence[Path] = (),
    ) -> None:
        # For minutes of light work, Java's optimising compiler takes more of the processor than it saves.
        frugal = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"] if brief else []
        try:
            class_path = os.pathsep.join(map(str, [kafka_jars() / "*", *classes]))
            self._java = [program("java"), *java_options, *frugal, "-cp", class_path]
        except FetchError as error:
            raise BrokerError(
                f"Cannot start Kafka from its jars: {error}\n"
                "Tests that don't restart the broker can also use Docker, or the one in TOCSIN_TEST_BROKERS."
            ) from error
        self._process: subprocess.Popen[bytes] | None = None
        port, controller_port = free_ports(port)
        self.address = f"{_HOST}:{port}"

        self._folder = Path(tempfile.mkdtemp(prefix="tocsin-kafka-"))
        atexit.register(self.close)
        self.log = self._folder / "broker.log"
        self._data = self._folder / "data"
        self._properties = self._folder / "server.properties"
        settings = adapt(_settings(_HOST, port, controller_port)) | {"log.dirs": self._data.as_posix()}
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def start(self) -> None:
        if self._running():
            return
        with self.log.open("ab") as log:
            if not self._data.exists():
                tool = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", str(self._properties)]
                if subprocess.run([*self._java, *tool], stdout=log, stderr=log).returncode:
                    raise _start_error("could not format its data folder (it needs Java 17+)", self._logs())
            server = [*self._java, "kafka.Kafka", str(self._properties)]
            self._process = subprocess.Popen(server, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _await_start(self.address, self._running, self._logs)

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._process is not None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
        self.kill()

    def kill(self) -> None:
        """Crash, as with `kill -9`."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Suspend the broker, so that its connections stay open and nothing is answered."""
        assert self._process is not None
        self._process.send_signal(signal.SIGSTOP)
        # On a busy machine, its threads go on answering for a moment.
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def restart(self) -> None:
        """Stop cleanly, if running, and start again."""
        self.stop()
        self.start()

    def close(self) -> None:
        """End the broker for good and delete its data."""
        self.kill()
        shutil.rmtree(self._folder, ignore_errors=True)
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(_sigterm_interrupts())
            stack.callback(self.close)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def _logs(self) -> str:
        return self.log.read_text(errors="replace")


def _docker_answers() -> bool:
    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        with closing(DockerClient(timeout=5).client) as client:
            return bool(client.ping())
    except (DockerException, OSError):
        return False


@contextmanager
def _container_broker(port: int | None) -> Iterator[str]:
    from docker.errors import DockerException
    from testcontainers.core.config import testcontainers_config
    from testcontainers.core.container import DockerContainer

    # The reaper would publish its port on every interface. The `with` below removes the container.
    testcontainers_config.ryuk_disabled = True

    port, controller_port = free_ports(port)
    address = f"{_HOST}:{port}"
    # A published port arrives on the container's own interface, not on its loopback.
    settings = _settings("0.0.0.0", port, controller_port) | {"log.dirs": "/tmp/kafka-data"}
    environment = {f"KAFKA_{name.upper().replace('.', '_')}": value for name, value in settings.items()}
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}", env=environment | {"CLUSTER_ID": _CLUSTER_ID})
    # `with_bind_ports` takes no host address. The port is the same inside and out, because the
    # broker sends transaction markers to its own advertised address.
    container.ports[f"{port}/tcp"] = (_HOST, port)  # type: ignore[assignment]

    def running() -> bool:
        container.reload()
        return container.status in ("created", "running")

    with _sigterm_interrupts(), ExitStack() as stack:
        try:
            stack.enter_context(container)
        except DockerException as error:
            raise BrokerError(f"Docker could not start {container.image}: {error}") from error
        _await_start(address, running, lambda: b"".join(container.get_logs()).decode(errors="replace"))
        yield address


def _settings(interface: str, port: int, controller_port: int) -> dict[str, str]:
    return {
        "process.roles": "broker,controller",
        "node.id": "1",
        "listeners": f"PLAINTEXT://{interface}:{port},CONTROLLER://{_HOST}:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://{_HOST}:{port}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{_HOST}:{controller_port}",
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": "1",
        "offsets.topic.num.partitions": "1",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
        "transaction.state.log.num.partitions": "1",
        # These only make tests quick.
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
        "group.initial.rebalance.delay.ms": "0",
        "group.min.session.timeout.ms": "1000",
        "log.cleaner.backoff.ms": "500",
    }


def free_ports(wanted: int | None) -> tuple[int, int]:
    """Return a port for the broker and one for the controller."""
    # Checked here, or whatever holds the port would be taken for our broker.
    try:
        with socket.create_server((_HOST, wanted or 0)) as first, socket.create_server((_HOST, 0)) as second:
            return first.getsockname()[1], second.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise BrokerError(f"Kafka cannot listen on {_HOST}:{wanted or 0}: {error}") from error


def _answers(address: str, seconds: float) -> bool:
    # Refused connections are expected while a broker starts, so they are not logged.
    quiet = logging.Logger("probe", logging.CRITICAL + 1)
    admin = AdminClient({"bootstrap.servers": address, "reconnect.backoff.max.ms": 100}, logger=quiet)
    try:
        return bool(admin.list_topics(timeout=seconds).brokers)
    except KafkaException:
        return False


def _await_start(address: str, running: Callable[[], bool], logs: Callable[[], str]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _answers(address, seconds=1):
        if not running():
            raise _start_error("exited while starting", logs())
        if time.monotonic() > deadline:
            raise _start_error(f"did not answer on {address} in {_START_SECONDS} s", logs())
        time.sleep(0.05)


def _start_error(what: str, logs: str) -> BrokerError:
    return BrokerError("\n".join([f"Kafka {what}. The end of its log:", *logs.splitlines()[-30:]]))


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """Make SIGTERM unwind as Ctrl-C does. Unhandled, it would leave the broker running."""
    handled = signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    if handled or threading.current_thread() is not threading.main_thread():
        yield
        return
    # Not SystemExit: pytest would take that for one failed test and go on.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a throwaway Kafka broker until interrupted.")
    parser.add_argument("--port", type=int, default=9092, help="default: %(default)s; 0 takes a free one")
    port = parser.parse_args().port
    try:
        with suppress(KeyboardInterrupt), kafka_broker(port) as address:
            print(address, flush=True)
            print("Kafka is ready. Ctrl-C ends it.", file=sys.stderr)
            threading.Event().wait()
    except BrokerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

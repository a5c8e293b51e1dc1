"""Apache Kafka's jars, fetched once with Maven and kept in the user's cache folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

KAFKA_VERSION = "4.4.0"

_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tocsin</groupId>
  <artifactId>test-broker</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


class BrokerError(RuntimeError):
    """There is no broker, and the message says why."""


def program(name: str) -> str:
    """The path of `java` or `mvn`."""
    path = shutil.which(name)
    if path is None:
        raise BrokerError(
            f"Cannot start Kafka from its jars: `{name}` is not on the PATH. Install Java 17+ and Maven. "
            "Tests that don't restart the broker can also use Docker, or the one in TOCSIN_TEST_BROKERS."
        )
    return path


def kafka_jars() -> Path:
    """The folder of jars. The first call downloads them; concurrent callers are safe."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tocsin"
    jars = cache / f"kafka-{KAFKA_VERSION}"
    if jars.is_dir():
        return jars
    command = [program("mvn"), "--batch-mode", "--quiet", "dependency:copy-dependencies"]
    cache.mkdir(parents=True, exist_ok=True)
    # Filled next to its place and renamed, so an interrupted download is never taken for a whole one.
    with tempfile.TemporaryDirectory(prefix="download-", dir=cache) as scratch:
        Path(scratch, "pom.xml").write_text(_POM)
        maven = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if maven.returncode:
            raise BrokerError(f"Maven could not fetch Kafka {KAFKA_VERSION}:\n{maven.stdout}{maven.stderr}")
        try:
            Path(scratch, "target", "dependency").rename(jars)
        except OSError:
            if not jars.is_dir():  # Else another process got there first.
                raise
    return jars

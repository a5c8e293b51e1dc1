"""Apache Kafka's jars, fetched once with Maven and kept in the user's cache folder.

`python -m tests.support.kafka_jars` fetches them, and Java to run them, ahead of the tests.
"""

import os
import shutil
import ssl
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from tests.support.programs import FetchError, cached, program, run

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


def kafka_jars() -> Path:
    """Returns the folder of jars. The first call downloads them; concurrent callers are safe."""
    return cached(f"kafka-{KAFKA_VERSION}", _download)


def _download(scratch: Path) -> Path:
    (scratch / "pom.xml").write_text(_POM)
    maven(scratch, "dependency:copy-dependencies")
    return scratch / "target/dependency"


def maven(scratch: Path, *arguments: str) -> None:
    """Runs Maven in the scratch folder of a download."""
    environment = dict(os.environ)
    if not shutil.which("java"):
        environment["JAVA_HOME"] = str(Path(program("java")).resolve().parents[1])
        environment["MAVEN_OPTS"] = f"{_trust_options(scratch)} {environment.get('MAVEN_OPTS', '')}"
    run(scratch, program("mvn"), "--batch-mode", "--quiet", *arguments, env=environment)


def _trust_options(scratch: Path) -> str:
    """Returns options that make a fetched Java trust the system's certificates, such as that of a company's proxy."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    entries = []
    for number, encoded in enumerate(ssl.create_default_context().get_ca_certs(binary_form=True)):
        # Some old roots break RFC 5280, and are left out.
        with suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
            entries.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(encoded), str(number).encode()))
    if not entries:
        return ""
    (scratch / "trusted.p12").write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return "-Djavax.net.ssl.trustStore=trusted.p12"


if __name__ == "__main__":
    try:
        print(program("java"), kafka_jars(), sep="\n")
    except FetchError as error:
        sys.exit(str(error))

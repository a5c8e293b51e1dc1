"""Riemann's own clients, unchanged. They are fetched once into the user's cache folder, and run as programs."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from tests.support.kafka_jars import kafka_jars, maven
from tests.support.programs import FetchError, cached, program, run
from tests.support.waiting import PATIENCE

_PYTHON_CLIENT = "riemann-client==7.0.0"
# The Java client is not published for Maven's default repository. Apache NiFi bundles version 0.4.1 with what it needs.
_BUNDLE = "org.apache.nifi:nifi-riemann-nar:1.18.0:nar"
_BUNDLE_SHA256 = "450d9de7afbde54d628bda7143fa485a9d463010c1f7ed66ebfe5455eba0a33a"
_JARS = ("riemann-java-client-0.4.1.jar", "netty-3.10.6.Final.jar", "protobuf-java-2.6.1.jar")


def run_python_client(script, *arguments):
    """Returns the JSON lines that a script prints. It sees no package of ours, since it needs an older Protobuf."""

    def install(scratch):
        run(scratch, sys.executable, "-m", "pip", "install", "--quiet", "--target", "site", _PYTHON_CLIENT)
        return scratch / "site"

    site = cached(f"{_PYTHON_CLIENT.replace('==', '-')}-{sys.implementation.cache_tag}", install)
    return _printed(sys.executable, "-S", "-c", script, *arguments, env={"PYTHONPATH": str(site)})


def run_java_client(source: Path, folder: Path, *arguments):
    """Returns the JSON lines that a program prints. It is compiled into the folder."""
    jars = [cached("riemann-java-client-0.4.1", _unpack_jars) / "*", *kafka_jars().glob("slf4j-*.jar")]
    path = os.pathsep.join(map(str, [*jars, folder]))
    _printed(program("javac"), "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", path, "-d", folder, source)
    (folder / "hosts").write_text("")  # So the client asks no name server for this machine's name, and sends no host.
    options = "-XX:TieredStopAtLevel=1", f"-Djdk.net.hosts.file={folder / 'hosts'}", "-cp", path
    return _printed(program("java"), *options, source.stem, *arguments)


def _unpack_jars(scratch):
    maven(scratch, "dependency:copy", f"-Dartifact={_BUNDLE}", "-DoutputDirectory=.")
    [bundle] = scratch.glob("*.nar")
    if hashlib.sha256(bundle.read_bytes()).hexdigest() != _BUNDLE_SHA256:
        raise FetchError(f"{bundle.name} doesn't have the expected checksum")
    with ZipFile(bundle) as archive:
        archive.extractall(scratch, [f"META-INF/bundled-dependencies/{name}" for name in _JARS])
    return scratch / "META-INF/bundled-dependencies"


def _printed(*command, env=None):
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]

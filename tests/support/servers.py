"""A real Alertmanager, S3 server and nginx, on loopback. Each keeps its address when it is started again."""

import json
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.support.programs import program
from tests.support.waiting import wait_for

HOST = "127.0.0.1"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class _Server:
    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log)

        def ready():
            assert self._process.poll() is None, (self.folder / "log").read_text()[-3000:]
            try:
                return self._ready()
            except httpx.HTTPError:
                return False

        wait_for(ready, f"{type(self).__name__} to start")
        return self

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class Alertmanager(_Server):
    RESOLVE_TIMEOUT = 2

    def __init__(self, folder, receiver, **route):
        """Sets up a server that notifies the webhook at `receiver`. `route` changes its root route."""
        super().__init__(folder)
        [port] = free_ports(1)
        self.url = f"http://{HOST}:{port}"
        settings = {
            "global": {"resolve_timeout": f"{self.RESOLVE_TIMEOUT}s"},
            "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"} | route,
            "receivers": [{"name": "hook", "webhook_configs": [{"url": receiver}]}],
        }
        (folder / "settings.yml").write_text(json.dumps(settings))
        binary = program("prometheus-alertmanager")
        (folder / "usr").symlink_to(Path(binary).parents[1])  # A fetched copy looks for its templates here.
        self._command = [
            binary,
            "--config.file=settings.yml",
            "--storage.path=data",
            f"--web.listen-address={HOST}:{port}",
            f"--web.external-url={self.url}",
            "--cluster.listen-address=",
        ]

    def firing(self):
        return httpx.get(f"{self.url}/api/v2/alerts").raise_for_status().json()

    def ends_received(self):
        lines = httpx.get(f"{self.url}/metrics").text.splitlines()
        name = 'alertmanager_alerts_received_total{status="resolved"'
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def _ready(self):
        return httpx.get(f"{self.url}/-/ready").is_success


class Nginx(_Server):
    """Speaks TLS, with a certificate of its own making. Call `start` with the lines of its `server` block."""

    def __init__(self, folder):
        super().__init__(folder)
        [self._port] = free_ports(1)
        self.url = f"https://{HOST}:{self._port}"
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
        request = [program("openssl"), "req", "-x509", *key, "-subj", f"/CN={HOST}", "-out", "certificate.pem"]
        subprocess.run(request, cwd=folder, check=True, capture_output=True)
        self._command = [program("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]

    def start(self, locations):
        scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        tls = f"listen {HOST}:{self._port} ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;"
        http = f"access_log off; {scratch} server {{ {tls} location / {{ return 404; }} {locations} }}"
        main = "daemon off; master_process off; pid nginx.pid; events {}"
        (self.folder / "nginx.conf").write_text(f"{main} http {{ {http} }}")
        return super().start()

    def _ready(self):
        return httpx.get(self.url, verify=False, trust_env=False).status_code == 404


class SeaweedFS(_Server):
    BUCKET = "evidence"
    SECRET = "a-secret-for-tests"

    def __init__(self, folder):
        super().__init__(folder)
        flags = [f"{server}.port{kind}" for server in ("s3", "filer", "master", "volume") for kind in ("", ".grpc")]
        ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self._filer, self._s3 = (f"http://{HOST}:{ports[flag]}" for flag in ("filer.port", "s3.port"))
        self.options = {
            "endpoint": self._s3,
            "region": "us-east-1",
            "access_key_id": "tests",
            "secret_access_key": self.SECRET,
            "metadata_endpoint": self._s3,  # Static keys need none, but no mistake may send a client elsewhere.
        }
        keys = [{"accessKey": "tests", "secretKey": self.SECRET}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._command = [
            program("weed"),
            *("server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=16", "-master.electionTimeout=1s", "-volume.max=32", "-volume.minFreeSpace=0"),
            *(
                "-s3",
                "-s3.config=s3.json",
                "-s3.port.iceberg=0",
                "-s3.localSocket=s3.sock",
                "-filer.localSocket=f.sock",
            ),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]

    def _ready(self):
        """Makes the bucket, as a folder of the filer's, once both servers answer."""
        httpx.get(self._s3)
        return httpx.put(f"{self._filer}/buckets/{self.BUCKET}/ready", content=b"ready").is_success

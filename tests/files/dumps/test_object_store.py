"""Each kind of object store, against a stand-in on loopback. S3 is met for real in
tests/delivery/test_alerts_on_kafka.py."""

import json
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from tests.support.programs import program
from tocsin.files.dumps.object_store import ObjectStore

SECRET = "aHVudGVyMg=="


class Bucket(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.files[self.path.replace("%2F", "/")] = self.rfile.read(int(self.headers["Content-Length"]))
        body = b"" if self.server.status == 200 else b"<Error><Code>Denied</Code><Token>hunter3</Token></Error>"
        self.send_response(self.server.status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.files, server.status = {}, 200
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def options(scheme, url):
    """Static keys, and the stand-in for every address that a client has."""
    if scheme == "s3":
        return {"endpoint": url, "metadata_endpoint": url, "access_key_id": "tests", "secret_access_key": SECRET}
    if scheme == "az":
        return {"endpoint": url, "msi_endpoint": url, "account_name": "tests", "account_key": SECRET}
    command = [program("openssl"), "genpkey", "-algorithm", "RSA"]
    key = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    account = {"private_key": key, "private_key_id": "1", "client_email": "tests@example.invalid", "gcs_base_url": url}
    return {"service_account_key": json.dumps(account)}


@pytest.mark.parametrize("scheme", ["s3", "az", "gs"])
def test_a_file_goes_under_the_prefix_and_a_refusal_can_be_tried_again(scheme, server):
    store = ObjectStore(f"{scheme}://evidence/plant", options(scheme, f"http://127.0.0.1:{server.server_port}"))
    store.put("k/dump", b"records")
    assert server.files == {"/evidence/plant/k/dump": b"records"}
    assert "/evidence/plant/k/dump?" in store.signed_link("k/dump").replace("%2F", "/")

    server.status = 403
    with pytest.raises(OSError, match=r"403.*Denied$") as raised:
        store.put("k/dump", b"records")
    assert "hunter3" not in str(raised.value)

"""A broker behind TLS, SASL and ACLs, and an issuer of short-lived OAuth tokens."""

import base64
import json
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.broker import MavenBroker, free_ports
from tests.support.programs import program

_MODULES = "org.apache.kafka.common.security"


@contextmanager
def secured_broker(folder):
    """Yields a broker and its SASL_SSL address. Its plain listener is the test's own, with every right."""

    def openssl(name, *arguments):
        request = [program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*request, *files, *arguments], cwd=folder, check=True, capture_output=True)

    openssl("ca")
    openssl("other-ca")
    openssl("broker", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    (folder / "keystore.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())
    address = f"127.0.0.1:{free_ports(None)[0]}"

    def secure(settings):
        return settings | {
            "listeners": f"{settings['listeners']},SASL_SSL://{address}",
            "advertised.listeners": f"{settings['advertised.listeners']},SASL_SSL://{address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(folder / "keystore.pem"),
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{_MODULES}.scram.ScramLoginModule required;",
            # Kafka's own validator of unsigned tokens, which does check their expiry.
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f'{_MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
            ),
            "connections.max.reauth.ms": "3600000",  # Then a connection lasts no longer than its token.
            "connections.max.idle.ms": "5000",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    with MavenBroker(adapt=secure) as broker:
        yield broker, address


class Issuer(ThreadingHTTPServer):
    """A token endpoint for the client credentials grant."""

    def __init__(self, client, secret, seconds):
        self.issued_at = []
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                given = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
                if good := given == f"{client}:{secret}":
                    issuer.issued_at.append(now := time.time())
                    parts = [{"alg": "none"}, {"sub": client, "iat": int(now) - 1, "exp": int(now) + seconds}]
                    token = "".join(f"{_encoded(part)}." for part in parts)
                # Some issuers do repeat what they were sent.
                body = json.dumps({"access_token": token} if good else {"error": f"unknown client {given}"}).encode()
                self.send_response(200 if good else 401)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

"""Real sockets on loopback, in front of an index that has no Kafka behind it."""

import datetime
import ipaddress
import re
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from threading import Event

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

from tests.support.command import ROOT
from tests.support.riemann import PLAN, Client, Indexed, frame
from tests.support.riemann_clients import run_java_client, run_python_client
from tests.support.waiting import PATIENCE, wait_for
from tocsin.bootstrap.settings import load_settings
from tocsin.common.errors import UsageError
from tocsin.server.riemann.connection import Room
from tocsin.server.riemann.hosting import Acceptor
from tocsin.server.riemann.options import RiemannOptions
from tocsin.server.riemann.responder import Responder
from tocsin.server.riemann.search import Search
from tocsin.server.web.access import Tokens

NO_TOKENS = Tokens.of(None, None)


@pytest.fixture(scope="module")
def index():
    return Indexed(PLAN).send({"host": "a"}, {"host": "big", "description": "x" * 900_000})


@pytest.fixture
def serve(index):
    """Starts a server, and returns a function that connects to it."""
    with ExitStack() as cleanup:

        def serve(tls=None, connections=100, patience=PATIENCE, room=None, is_fresh=True):
            listening = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
            responder = cleanup.enter_context(closing(Responder(Search(index.hub, None), lambda: is_fresh, None, None)))
            cleanup.enter_context(Acceptor(responder, tls, connections, patience, room or Room()).running(listening))
            return lambda **options: cleanup.enter_context(Client(listening.getsockname()[1], **options))

        yield serve


def works(client):
    return client.hosts('host = "a"') == ["a"]


def test_frames_are_answered_in_order_however_they_are_cut(serve):
    client = serve()()
    data = b"".join([frame(query='host = "a"'), frame({"host": "b"}), frame(), frame(query="("), frame(query="false")])
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for size in (len(data), 1, 7):
        for start in range(0, len(data), size):
            client.socket.sendall(data[start : start + size])
        assert [(answer.ok, answer.error, len(answer.events)) for answer in (client.read() for _ in range(5))] == [
            (True, "", 1),
            (False, "this server takes no events: set topic in [riemann]", 0),
            (True, "", 0),
            (False, "parse error: the query ends too soon", 0),
            (True, "", 0),
        ]


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"\0\0\0\3\xff\xff\xff", "not a message of Riemann's protocol"),
        ((4 * 2**20 + 1).to_bytes(4) + bytes(4 * 2**20 + 1), "a frame has at most 4 MiB"),
        (b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n", "a frame has at most 4 MiB"),
        (b"\x16\x03\x01\x02\x00", "this port has no TLS"),
    ],
    ids=["garbage", "too long", "HTTP", "TLS"],
)
def test_a_bad_frame_ends_only_its_own_connection(serve, data, error):
    connect = serve()
    other, client = connect(), connect()
    assert client.ask(frame() + data + frame(query="true")).ok
    refusal = client.read()
    assert refusal.HasField("ok") and not refusal.ok and error in refusal.error
    assert client.read() is None
    assert works(other) and works(connect())


def test_a_frame_of_too_many_events_gets_an_error(serve):
    client, body = serve()(), b"\x32\0" * 100_001
    assert client.ask(len(body).to_bytes(4) + body).error == "a frame has at most 100,000 events"
    assert works(client)


def test_a_frame_that_is_slow_to_decode_holds_up_no_other_client(serve, monkeypatch):
    begun, done = Event(), Event()
    monkeypatch.setattr("tocsin.server.riemann.connection.record_of", lambda *_: (begun.set(), done.wait(2 * PATIENCE)))
    connect = serve()
    (large := connect()).socket.sendall(frame({"tags": ["x"] * 50_000}))
    try:
        assert begun.wait(PATIENCE) and works(connect())
    finally:
        done.set()
    assert "takes no events" in large.read().error


def test_a_stale_index_gives_no_answer(serve):
    assert "stale" in serve(is_fresh=False)().ask(frame(query="true")).error


def test_a_client_may_be_silent_but_not_within_a_frame(serve):
    connect = serve(patience=0.2)
    silent, stalled = connect(), connect()
    assert stalled.ask(frame(query="true")[:-1]).error == "a frame must be whole within 0.2 s"
    assert stalled.read() is None and works(silent)


def test_a_client_that_takes_no_answers_is_cut_off(serve):
    connect = serve(patience=0.2, connections=1)
    connect(buffer=4096).socket.sendall(frame(query="true") * 100)

    def is_let_in():
        with suppress(ConnectionError):
            return (answer := connect().ask(frame())) and answer.ok

    wait_for(is_let_in, "the only connection to be free")


def test_a_client_past_the_limit_is_told_why(serve):
    connect = serve(connections=1)
    first = connect()
    assert "see max_connections" in connect().read().error
    assert works(first)


def test_large_frames_and_answers_share_a_limited_room(serve):
    room = Room(2**20)
    connect = serve(room=room)
    hoarder, client = connect(), connect()
    hoarder.socket.sendall((2**21).to_bytes(4) + bytes(600_000))
    wait_for(lambda: room.free < 500_000, "the frame's start to be read")
    assert "too many large" in client.ask(frame(query="true")).error
    assert works(client)
    assert "too many large" in hoarder.ask(bytes(600_000)).error
    assert client.hosts("true") == ["a", "big"]
    wait_for(lambda: room.free == 2**20, "the room to be given back")


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder in which each NAME.pem has a certificate and its key."""
    folder, now = tmp_path_factory.mktemp("certificates"), datetime.datetime.now(datetime.UTC)
    keys = {}
    for name, issuer in {"ca": "ca", "server": "ca", "client": "ca", "other": "other", "stranger": "other"}.items():
        key = keys[name] = ec.generate_private_key(ec.SECP256R1())
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (issuer, name))
        day = datetime.timedelta(1)
        certificate = (
            x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number(), now - day, now + day)
            .add_extension(x509.BasicConstraints(name == issuer, None), True)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
            .sign(keys[issuer], hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem) + secret)
    return folder


def tls_for(tokens=NO_TOKENS, **table):
    options = RiemannOptions.of({name: str(value) for name, value in ({"listen": 5555} | table).items()})
    return options.tls(options.address(), tokens)


def test_tls_lets_in_only_the_clients_that_the_authority_signed(serve, certificates):
    server = certificates / "server.pem"
    connect = serve(tls_for(certificate=server, key=server, ca=certificates / "ca.pem"))

    def is_let_in(name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(certificates / "ca.pem")
        if name:
            context.load_cert_chain(certificates / f"{name}.pem")
        with suppress(ssl.SSLError, ConnectionError):
            return connect(tls=context).ask(frame(query="false")) is not None
        return False

    stalled = connect()
    assert [is_let_in(name) for name in (None, "stranger", "client")] == [False, False, True]
    with suppress(ConnectionError):
        assert stalled.ask(frame(query="true")) is None


@pytest.mark.long
def test_riemanns_java_client_gets_in_with_javas_usual_tls(serve, certificates, tmp_path):
    connect = serve(tls_for(certificate=certificates / "server.pem", ca=certificates / "ca.pem"))
    client, ca = ((certificates / f"{name}.pem").read_bytes() for name in ("client", "ca"))
    own = serialization.load_pem_private_key(client, None), x509.load_pem_x509_certificate(client)
    keys, trust, secret = (
        tmp_path / "keys.p12",
        tmp_path / "trust.p12",
        serialization.BestAvailableEncryption(b"secret"),
    )
    keys.write_bytes(pkcs12.serialize_key_and_certificates(b"client", *own, None, secret))
    trusted = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(ca), b"ca")
    trust.write_bytes(pkcs12.serialize_java_truststore([trusted], serialization.NoEncryption()))
    port = connect().socket.getpeername()[1]
    assert run_java_client(Path(__file__).with_name("Secured.java"), tmp_path, port, keys, trust) == [2]


PYTHONS_OWN_TLS = """
from riemann_client.transport import TLSTransport

try:
    TLSTransport("127.0.0.1", PORT, ca_certs="server-ca.pem", certfile="client.pem").connect()
except (ssl.SSLError, AttributeError):  # It calls a function that Python 3.12 lacks.
    print('"refused"')
"""


@pytest.mark.external
def test_riemanns_python_client_gets_in_only_with_the_manuals_transport(serve, certificates):
    connect = serve(tls_for(certificate=certificates / "server.pem", ca=certificates / "ca.pem"))
    manual = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/riemann.md").read_text(), re.DOTALL)[-1]
    script = manual + 'with Client(transport) as client: print(len(client.query("true")))\n' + PYTHONS_OWN_TLS
    files = {"server-ca.pem": "ca.pem", "client.pem": "client.pem", "client.key": "client.pem"}
    names = {name: certificates / file for name, file in files.items()} | {"tocsin.example.com": "127.0.0.1"}
    names |= dict.fromkeys(("5554", "PORT"), connect().socket.getpeername()[1])
    script = re.sub("|".join(names), lambda found: str(names[found[0]]), script)
    assert run_python_client(f"from riemann_client.client import Client\n{script}") == [2, "refused"]


def test_plain_tcp_is_only_for_loopback_and_gets_past_no_token(certificates):
    tokens = Tokens.of("r" * 16, None)
    assert tls_for() is tls_for(listen="[::1]:5555") is tls_for(tokens, trust_local_users="true") is None
    assert tls_for(listen="0.0.0.0:5555", certificate=certificates / "server.pem", ca=certificates / "ca.pem")
    with pytest.raises(UsageError, match=r"on 0\.0\.0\.0, set certificate, key and ca"):
        tls_for(listen="0.0.0.0:5555", trust_local_users="true")
    with pytest.raises(UsageError, match="send no token"):
        tls_for(tokens)
    with pytest.raises(UsageError, match="lacks ca"):
        tls_for(certificate=certificates / "server.pem")
    with pytest.raises(UsageError, match="ca: No such file"):
        tls_for(certificate=certificates / "server.pem", ca=certificates / "missing.pem")
    with pytest.raises(UsageError, match=r"certificate and key: .*mismatch"):
        tls_for(certificate=certificates / "server.pem", key=certificates / "ca.pem", ca=certificates / "ca.pem")


def test_settings_come_from_the_file_the_environment_and_the_flag(tmp_path, monkeypatch):
    def options(text, flag=None):
        (tmp_path / "tocsin.toml").write_text(f"[riemann]\n{text}")
        return load_settings(tmp_path / "tocsin.toml").riemann(flag)

    monkeypatch.setenv("TOCSIN_RIEMANN_MAX_CONNECTIONS", "7")
    monkeypatch.setenv("TOCSIN_RIEMANN_PORT", "tcp://10.0.0.1:5555")  # Kubernetes sets it for a service.
    assert options("listen = 5555") == RiemannOptions(5555, max_connections=7)
    assert options("listen = 5555", "off").address() is options("").address() is None
    for text, message in {"topics = 'a'": "did you mean topic", "partitions = 0": "above zero", "ca = 1": "ca"}.items():
        with pytest.raises(UsageError, match=message):
            options(text)


def test_the_command_names_the_missing_extra(run, monkeypatch):
    monkeypatch.setattr("tocsin.cli.commands.serve.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"pip install '\.\[riemann\]'"):
        run("serve", "--app", "a", "--riemann", "0", "--listen", "0")

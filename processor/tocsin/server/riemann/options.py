"""This module checks the settings under [riemann], and decides who may connect."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from tocsin.common.errors import UsageError
from tocsin.runner.monitoring.endpoints import Listen
from tocsin.server.web.access import Tokens, is_loopback


@dataclass(frozen=True)
class RiemannOptions:
    listen: str | int | None = None
    index: str | None = None
    topic: str | None = None
    partitions: int | None = None
    """For a topic that has to be created."""
    certificate: str | None = None
    key: str | None = None
    ca: str | None = None
    """The authority that signs the clients' certificates."""
    trust_local_users: bool = False
    max_connections: int = 4096

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "RiemannOptions":
        """Returns the options in the settings' table. Raises UsageError."""
        try:
            options = msgspec.convert(table, cls, strict=False)  # Environment variables are text.
        except msgspec.ValidationError as error:
            raise UsageError(f"[riemann]: {str(error).replace('$.', '')}") from None
        for name in ("partitions", "max_connections"):
            if (number := getattr(options, name)) is not None and number < 1:
                raise UsageError(f"[riemann] {name} must be a whole number above zero")
        return options

    def address(self) -> Listen | None:
        """Returns where to listen, or None if the protocol is off."""
        try:
            return None if self.listen in (None, "") else Listen.parse(str(self.listen))
        except UsageError:
            raise UsageError(f"--riemann takes PORT, HOST:PORT or off, and not {self.listen!r}") from None

    def tls(self, address: Listen, tokens: Tokens) -> ssl.SSLContext | None:
        """Returns the context that demands a client's certificate, or None where plain TCP is allowed.

        Raises UsageError if TLS is needed and not set, or if its files can't be used.
        """
        remedy = "set certificate, key and ca in [riemann], for TLS with client certificates"
        if not (self.certificate or self.key or self.ca):
            if not is_loopback(address.host):
                raise UsageError(f"to serve Riemann's clients on {address.host}, {remedy}")
            if not (tokens.made or self.trust_local_users):
                reason = "Riemann's clients send no token, so any user of this machine would get past those in [server]"
                raise UsageError(f"{reason}: {remedy}, or set trust_local_users = true")
            return None
        if not (self.certificate and self.ca):  # The certificate's file may hold the key.
            raise UsageError(f"[riemann] lacks {'ca' if self.certificate else 'certificate'}: {remedy}")
        # This trusts none of the system's authorities, whose certificates anyone can get.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED
        # Java clients that are built on Netty 3 offer TLS 1.3 under a recent Java, and then fail in its handshake.
        context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
        settings = "ca"
        try:
            context.load_verify_locations(self.ca)
            settings = "certificate and key"
            context.load_cert_chain(self.certificate, self.key, password=b"")  # Otherwise it would prompt for one.
        except (OSError, ValueError) as error:
            wanted = "name PEM files, with a key that has no password and belongs to the certificate"
            raise UsageError(f"[riemann] {settings}: {getattr(error, 'strerror', None) or error}; {wanted}") from None
        return context

"""The operator's certificate files."""

import datetime
from dataclasses import dataclass

from reconciler.errors import Refusal, describe
from reconciler.linux import files, threads
from reconciler.model.target import Certificate


@dataclass(frozen=True)
class Pair:
    pem: bytes
    """The chain and its key in one file, so that one rename replaces both."""
    expires: datetime.datetime


@dataclass(frozen=True)
class Unusable:
    why: str


class Certificates:
    """Reads certificate files, each pair only when it has changed. A renewal replaces the old key in memory."""

    def __init__(self) -> None:
        self._last = threads.StallGuard[Pair | Unusable]()
        self._known: dict[Certificate, tuple[list[files.Stamp | None], Pair | Unusable]] = {}

    def load(self, certificate: Certificate) -> Pair:
        """Return the pair in the operator's files. Raises Refusal if they cannot be read, or do not match."""
        loaded = self._last.read(f"{certificate.chain} or {certificate.key}", lambda: self._current(certificate))
        if isinstance(loaded, Unusable):
            raise Refusal(loaded.why)
        return loaded

    def _current(self, certificate: Certificate) -> Pair | Unusable:
        stamps = [files.stamp(certificate.chain), files.stamp(certificate.key)]
        read_at, loaded = self._known.get(certificate, (None, None))
        if loaded is None or read_at != stamps:
            loaded = _read(certificate)
            self._known[certificate] = stamps, loaded
        return loaded


def _read(certificate: Certificate) -> Pair | Unusable:
    """Read and check the files."""
    # Only hosts with an https route pay for these imports.
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives import serialization

    try:
        chain, key = files.read(certificate.chain), files.read(certificate.key)
    except OSError as error:
        return Unusable(
            f"a certificate file cannot be read ({describe(error)}); check `certificate` and `certificate_key`"
        )
    try:
        links = x509.load_pem_x509_certificates(chain)
    except ValueError:
        return Unusable(f"{certificate.chain} holds no PEM certificate; check `certificate`")
    try:
        private = serialization.load_pem_private_key(key, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, exceptions.UnsupportedAlgorithm):
        return Unusable(f"{certificate.key} holds no unencrypted PEM key; check `certificate_key`")
    if private.public_key() != links[0].public_key():
        return Unusable(
            f"the certificate {certificate.chain} does not match the key {certificate.key}; name the pair's files"
        )
    pem = serialization.Encoding.PEM
    plain = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Pair(b"".join(link.public_bytes(pem) for link in links) + plain, links[0].not_valid_after_utc)

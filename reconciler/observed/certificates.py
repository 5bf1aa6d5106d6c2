"""The operator's certificate files."""

import datetime
import functools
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


_pairs = threads.StallGuard[Pair | Unusable]()


def load(certificate: Certificate) -> Pair:
    """Return the pair in the operator's files. Raises Refusal if they cannot be read, or do not match."""

    def look() -> Pair | Unusable:
        return _load(certificate, files.stamp(certificate.chain), files.stamp(certificate.key))

    loaded = _pairs.read(f"{certificate.chain} or {certificate.key}", look)
    if isinstance(loaded, Unusable):
        raise Refusal(loaded.why)
    return loaded


@functools.lru_cache(maxsize=2048)
def _load(certificate: Certificate, *stamps: files.Stamp | None) -> Pair | Unusable:
    """Read and check the files. The `stamps` only make the cache forget a file that has changed."""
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

"""Traefik's file provider at its quickest: no throttle, and no certificate to generate at each change."""

import datetime
from collections.abc import Sequence

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks import peers, tools

VERSION = "3.7.1"


class Traefik(peers.Router):
    name = "Traefik"
    does = f"{VERSION}; only routes, to a C app that is already running"

    def start(self, names: Sequence[str]) -> None:
        program = tools.from_conda("traefik", VERSION, "traefik")
        pem = self.directory / "default.pem"
        pem.write_bytes(_certificate_and_key())
        store = {"defaultCertificate": {"certFile": str(pem), "keyFile": str(pem)}}
        (self.watched / "tls.toml").write_text(tomli_w.dumps({"tls": {"stores": {"default": store}}}))
        for name in names:
            self.drop(self.prepare(name, 0))
        settings = {
            "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
            "entryPoints": {"web": {"address": f"127.0.0.1:{self.port}"}},
            "providers": {"providersThrottleDuration": "0s", "file": {"directory": str(self.watched), "watch": True}},
        }
        file = self.directory / "traefik.toml"
        file.write_text(tomli_w.dumps(settings))
        self.spawn(program, f"--configFile={file}")

    def describe(self, name: str, version: int) -> str:
        port = tools.free_port()
        self.spawn(tools.tiny_app(), environment={"PORT": str(port), "VERSION": str(version)})
        tools.await_answer(tools.Endpoint(port))
        router = {"rule": f"Host(`{self.endpoint(name).host}`)", "service": name}
        balancer = {"servers": [{"url": f"http://127.0.0.1:{port}"}], "healthCheck": {"path": "/", "interval": "30s"}}
        return tomli_w.dumps({"http": {"routers": {name: router}, "services": {name: {"loadBalancer": balancer}}}})


def _certificate_and_key() -> bytes:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=default.test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem) + private

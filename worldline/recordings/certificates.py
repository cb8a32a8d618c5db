"""The certificates of stand-ins. Their key is no secret, so only a world's commands may trust it.

An Ed25519 signature draws nothing, so each certificate has the same bytes in every process.
"""

from __future__ import annotations

import functools
import ssl
import tempfile
from datetime import datetime
from pathlib import Path

AUTHORITY = Path(__file__).with_name("authority.pem")  # What `certificate(None)` gives.
# By these, OpenSSL, Go, requests, curl, Node and the AWS SDKs find whom to trust.
TRUSTING = dict.fromkeys(
    "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS AWS_CA_BUNDLE".split(),
    str(AUTHORITY),
)


@functools.cache
def certificate(host: str | None) -> str:
    """In PEM: a host's certificate and its key, or with None the authority's certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    signer, own = (Ed25519PrivateKey.from_private_bytes(bytes([n] * 32)) for n in (0, bool(host)))
    issuer, subject = (
        x509.Name.from_rfc4514_string(f"CN=Worldline {name}")
        for name in ("authority", "stand-in" if host else "authority")
    )
    valid = (datetime(2000, 1, 1), datetime(2999, 1, 1))
    builder = x509.CertificateBuilder(issuer, subject, own.public_key(), 1 + bool(host), *valid)
    signs_data, signs_certificates = host is not None, host is None
    for extension, is_critical in (
        (x509.BasicConstraints(host is None, None), True),
        (x509.KeyUsage(signs_data, *[False] * 4, signs_certificates, *[False] * 3), True),  # type: ignore[call-arg]
        (x509.SubjectKeyIdentifier.from_public_key(own.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
        *([(x509.SubjectAlternativeName([x509.DNSName(host)]), False)] if host else []),
    ):
        builder = builder.add_extension(extension, is_critical)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    key = own.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain) if host else b""
    return (builder.sign(signer, None).public_bytes(pem) + key).decode()


def server_context(pem: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(file.name)
    return context

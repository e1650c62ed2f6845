"""The TLS settings of this process, with a certificate that lives only as long as it does."""

import datetime
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from peerd.membership.keys import sha256


class TlsCertificate:
    def __init__(self) -> None:
        key = Ed25519PrivateKey.generate()
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "peerd")])
        certificate = x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=datetime.datetime(2000, 1, 1),
            not_valid_after=datetime.datetime(9999, 1, 1),
        ).sign(key, None)
        self.digest = sha256(certificate.public_bytes(Encoding.DER))

        self.serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.serving.minimum_version = ssl.TLSVersion.TLSv1_3
        self.serving.num_tickets = 0
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        with _as_file(secret + certificate.public_bytes(Encoding.PEM)) as path:
            self.serving.load_cert_chain(path)

        # The lane compares the certificate with a signed digest, which is stricter than any CA.
        self.dialing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.dialing.minimum_version = ssl.TLSVersion.TLSv1_3
        self.dialing.check_hostname = False
        self.dialing.verify_mode = ssl.CERT_NONE


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` loads keys only from a path. On Linux that path need not touch a disk."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("peerd-tls"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name

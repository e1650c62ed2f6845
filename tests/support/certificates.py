"""A private CA and a server certificate for 127.0.0.1, as files."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def private_ca(folder, plain=False):
    """Returns the paths of the CA's certificate, the server's certificate and the server's key.

    A plain CA names no key usage, like the one that `openssl req -x509` makes.
    """
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def issue(name, public, *extensions):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={text}") for text in (name, "CA"))
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, subject, public, serial, now - day, now + day)
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    usage = [] if plain else [x509.KeyUsage(*[False] * 5, True, *[False] * 3)]
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    contents = {
        "ca.pem": issue("CA", ca_key.public_key(), x509.BasicConstraints(True, 0), *usage),
        "chain.pem": issue("server", key.public_key(), loopback),
        "key.pem": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return [str(folder / name) for name in contents]

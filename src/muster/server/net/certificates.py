"""Makes the cluster's authority and the server's certificate. Reads and writes JSON.

It runs as a process of its own, and only when there is something to make, since its library would
add 13 MiB to the server for good.
"""

import json
import sys
from datetime import UTC, datetime
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_PEM = serialization.Encoding.PEM
_AUTHORITY = x509.Name.from_rfc4514_string("CN=Muster cluster authority")
# Both keys are in one store, so an expiry would protect nothing, and would one day stop the
# cluster. The last date is RFC 5280's for "none", and the first suits a node whose clock is unset.
_VALIDITY = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def make(names: list[str], authority: str, authority_key: str) -> dict[str, object]:
    """Makes the server's certificate, and an authority to sign it if none is given."""
    if authority:
        signer = serialization.load_pem_private_key(authority_key.encode(), None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
    else:
        signer = ec.generate_private_key(ec.SECP256R1())
        signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)  # type: ignore[call-arg]
        limits = [x509.BasicConstraints(ca=True, path_length=0), signs_certificates]
        authority, authority_key = _sign(_AUTHORITY, signer, signer, limits), _as_text(signer)
    key = ec.generate_private_key(ec.SECP256R1())
    uses = [
        x509.BasicConstraints(ca=False, path_length=None),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.SubjectAlternativeName(map(_general_name, names)),
    ]
    return {
        "authority": authority,
        "authority_key": authority_key,
        "certificate": _sign(x509.Name.from_rfc4514_string("CN=Muster server"), key, signer, uses),
        "key": _as_text(key),
        "names": names,
    }


def _sign(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    extensions: list[x509.ExtensionType],
) -> str:
    builder = x509.CertificateBuilder(
        _AUTHORITY, subject, key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(_VALIDITY[0]).not_valid_after(_VALIDITY[1])
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode()


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _as_text(key: ec.EllipticCurvePrivateKey) -> str:
    plain = serialization.NoEncryption()
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, plain).decode()


if __name__ == "__main__":
    json.dump(make(**json.load(sys.stdin)), sys.stdout)

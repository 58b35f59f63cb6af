"""Signing the code-free PE fixtures with throwaway keys, correctly or with a chosen fault.

This shares no code with the verifier. A test checks its signatures with osslsigncode.
"""

import hashlib
import struct
from dataclasses import dataclass
from datetime import datetime

from asn1crypto import core, parser
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from support.pe_fixture import OPTIONAL_HEADER, patched

CHECKSUM = OPTIONAL_HEADER + 64
NESTED = "1.3.6.1.4.1.311.2.4.1"
TIME_STAMP = "1.3.6.1.4.1.311.3.3.1"
COUNTERSIGNATURE = "1.2.840.113549.1.9.6"
CODE_SIGNING = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING])
HASHES = {
    "md5": (hashes.MD5(), "1.2.840.113549.2.5"),
    "sha1": (hashes.SHA1(), "1.3.14.3.2.26"),
    "sha256": (hashes.SHA256(), "2.16.840.1.101.3.4.2.1"),
    "sha384": (hashes.SHA384(), "2.16.840.1.101.3.4.2.2"),
}
DER = serialization.Encoding.DER


@dataclass(frozen=True)
class Identity:
    """A private key, with its certificate and those of its issuers up to the root."""

    key: object
    chain: tuple

    @property
    def pem(self):
        return self.chain[0].public_bytes(serialization.Encoding.PEM).decode()

    @property
    def feature(self):
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        digest = hashlib.sha256(self.key.public_key().public_bytes(DER, form))
        return f"@signer=key-sha256:{digest.hexdigest()}"


def identity(name, issuer=None, extensions=(CODE_SIGNING,), key=None, years=(2020, 2120)):
    """Return a new identity, which is self-signed unless it has an issuer."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer.chain[0].subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        *(datetime(year, 1, 1) for year in years),
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=True)
    certificate = builder.sign(issuer.key if issuer else key, hashes.SHA256())
    return Identity(key, (certificate, *(issuer.chain if issuer else ())))


def authority(name, issuer=None, extensions=(), path_length=None, **options):
    constraints = x509.BasicConstraints(ca=True, path_length=path_length)
    return identity(name, issuer, [constraints, *extensions], **options)


def key_usage(*allowed):
    names = """digital_signature content_commitment key_encipherment data_encipherment
        key_agreement key_cert_sign crl_sign encipher_only decipher_only"""
    return x509.KeyUsage(**{name: name in allowed for name in names.split()})


def tagged(tag, *parts):
    return parser.emit(tag >> 6, tag >> 5 & 1, tag & 31, b"".join(parts))


def sequence(*parts):
    return tagged(0x30, *parts)


def octets(data):
    return tagged(4, data)


def oid(dotted):
    return core.ObjectIdentifier(dotted).dump()


def integer(number):
    return core.Integer(number).dump()


def algorithm(dotted):
    return sequence(oid(dotted), b"\5\0")


def attribute(dotted, *values):
    return sequence(oid(dotted), tagged(0x31, *values))


def digest_info(data, hash_name):
    return sequence(algorithm(HASHES[hash_name][1]), octets(hashlib.new(hash_name, data).digest()))


def signer_info(signer, content, content_type, hash_name="sha256", unsigned=None):
    """Sign some content. `unsigned` gives the unsigned attributes for the signature's value."""
    hash_function, hash_id = HASHES[hash_name]
    attributes = [
        attribute("1.2.840.113549.1.9.3", oid(content_type)),
        attribute("1.2.840.113549.1.9.4", octets(hashlib.new(hash_name, content).digest())),
    ]
    is_rsa = isinstance(signer.key, rsa.RSAPrivateKey)
    scheme = (padding.PKCS1v15(), hash_function) if is_rsa else (ec.ECDSA(hash_function),)
    value = signer.key.sign(tagged(0x31, *attributes), *scheme)
    certificate = signer.chain[0]
    return sequence(
        integer(1),
        sequence(certificate.issuer.public_bytes(), integer(certificate.serial_number)),
        algorithm(hash_id),
        tagged(0xA0, *attributes),
        algorithm("1.2.840.113549.1.1.1" if is_rsa else "1.2.840.10045.2.1"),
        octets(value),
        tagged(0xA1, *unsigned(value)) if unsigned else b"",
    )


def signed_data(signer, content, content_type, hash_name="sha256", unsigned=None, surplus=b""):
    """Return a PKCS #7 structure. `surplus` goes between its certificates and its signature."""
    info = signer_info(signer, parser.parse(content)[4], content_type, hash_name, unsigned)
    body = sequence(
        integer(1),
        tagged(0x31, algorithm(HASHES[hash_name][1])),
        sequence(oid(content_type), tagged(0xA0, content)),
        tagged(0xA0, *(certificate.public_bytes(DER) for certificate in signer.chain)),
        surplus,
        tagged(0x31, info),
    )
    return sequence(oid("1.2.840.113549.1.7.2"), tagged(0xA0, body))


def time_stamp(stamper, value, unsigned=None):
    """Return the attribute that holds an RFC 3161 time stamp of a signature's value."""
    imprint, time = digest_info(value, "sha256"), tagged(0x18, b"20240101000000Z")
    info = sequence(integer(1), oid("1.2.3"), imprint, integer(1), time)
    token = signed_data(stamper, octets(info), "1.2.840.113549.1.9.16.1.4", unsigned=unsigned)
    return attribute(TIME_STAMP, token)


def directory_offset(image):
    return OPTIONAL_HEADER + (112 if image[OPTIONAL_HEADER + 1] == 2 else 96) + 32


def signature_of(image, signer, hash_name="sha256", **options):
    """Return the signature of an unsigned fixture."""
    directory = directory_offset(image)
    covered = image[:CHECKSUM] + image[CHECKSUM + 4 : directory] + image[directory + 8 :]
    link = tagged(0xA0, tagged(0xA2, tagged(0x80)))
    kind = sequence(oid("1.3.6.1.4.1.311.2.1.15"), sequence(tagged(3, b"\0"), link))
    content = sequence(kind, digest_info(covered, hash_name))
    return signed_data(signer, content, "1.3.6.1.4.1.311.2.1.4", hash_name, **options)


def table_entry(signature):
    padded = signature + bytes(-len(signature) % 8)
    return struct.pack("<IHH", 8 + len(padded), 0x200, 2) + padded


def with_table(image, table):
    directory = directory_offset(image)
    return patched(patched(image, directory, len(image)), directory + 4, len(table)) + table


def sign(image, signer, hash_name="sha256", **options):
    return with_table(image, table_entry(signature_of(image, signer, hash_name, **options)))

"""Verifying the Authenticode signatures of a PE file, which gives the keys that signed it.

This follows Microsoft's "Windows Authenticode Portable Executable Signature Format". The table
holds one signature, and further ones may be nested in its unsigned attributes. If any of them is
faulty, or if the table holds anything that a signature has no use for, the file has no signer.
"""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from unswayed.extractors.authenticode import pkcs7
from unswayed.extractors.authenticode.certificates import WEAK_HASHES, check_certificates
from unswayed.extractors.authenticode.der import Element, first_element
from unswayed.extractors.authenticode.pkcs7 import SignedData, SignerInfo
from unswayed.extractors.authenticode.table import ALIGNMENT, SignatureError, read_table
from unswayed.extractors.base import Buffer
from unswayed.util.limits import format_size

MAX_SIGNATURES = 8
MAX_UNSIGNED_BYTES = 64 << 10
"""The most that the table may hold besides what a signer has signed, such as certificates."""
CERTIFICATE_ERRORS = (ValueError, TypeError, KeyError, UnsupportedAlgorithm, x509.InvalidVersion)
"""What `cryptography` raises for a certificate that it cannot read."""

_MIN_RSA_BITS = 2048
_MIN_CURVE_BITS = 256

_INDIRECT_DATA = "1.3.6.1.4.1.311.2.1.4"
_PE_IMAGE_DATA = "1.3.6.1.4.1.311.2.1.15"
_NESTED_SIGNATURE = "1.3.6.1.4.1.311.2.4.1"
_TIME_STAMP_TOKEN = "1.3.6.1.4.1.311.3.3.1"
_COUNTERSIGNATURE = "1.2.840.113549.1.9.6"  # The older form of time stamp.
_TIME_STAMP_INFO = "1.2.840.113549.1.9.16.1.4"


class Signer(NamedTuple):
    """A key that has signed the whole file, with the certificates that came with its signature."""

    fingerprint: str
    certificate: x509.Certificate
    """It holds the key. Its names mean nothing until its chain has been verified."""
    others: list[x509.Certificate]


def verified_signers(data: Buffer) -> list[Signer]:
    """Return the signers of a readable PE file that has a signature. There is at least one.

    Raises
    ------
    SignatureError
        If the signature is faulty or too weak, or if the file has changed since it was signed.
    """
    table = read_table(data)
    file_digest = cache(partial(table.file_digest, data))
    try:
        outermost = first_element(table.entry)
        padding = table.entry[len(outermost.encoding) :]
        if len(padding) >= ALIGNMENT or any(padding) or table.n_uncounted > len(padding):
            raise SignatureError("data follows the signature")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `cryptography` warns of unusual certificates.
            signatures = list(islice(_verify_each(outermost, file_digest), MAX_SIGNATURES + 1))
            if len(signatures) > MAX_SIGNATURES:
                raise SignatureError(f"there are over {MAX_SIGNATURES} signatures, the limit")
            return _signers(signatures, len(table.entry))
    except CERTIFICATE_ERRORS as error:
        raise SignatureError("the signature is malformed") from error


def key_fingerprint(key: PublicKeyTypes) -> str:
    """Return the SHA-256 digest of a key's `SubjectPublicKeyInfo`, in hex."""
    encoding = key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return hashlib.sha256(encoding).hexdigest()


def _verify_each(element: Element, file_digest: Callable[[str], bytes]) -> Iterator[SignedData]:
    """Verify and yield a signature, and then those that are nested in it."""
    signed = pkcs7.read_signed_data(element, _INDIRECT_DATA)
    signer = signed.signer
    description, digest_info = signed.content.children()
    kind, *_ = description.children()
    hash_id, signed_digest = digest_info.children()
    listed_hashes = [*signed.listed_hashes, pkcs7.read_hash(hash_id)]
    if kind.as_oid() != _PE_IMAGE_DATA or listed_hashes != [signer.hash] * 2:
        raise ValueError("this is not the signature of a PE file")
    if signed_digest.as_bytes() != file_digest(signer.hash.name):
        raise SignatureError("the file has changed since it was signed")

    unsigned = signer.unsigned_attributes
    countersignatures = unsigned.get(_COUNTERSIGNATURE, [])
    tokens = unsigned.get(_TIME_STAMP_TOKEN, [])
    has_other = unsigned.keys() - {_COUNTERSIGNATURE, _TIME_STAMP_TOKEN, _NESTED_SIGNATURE}
    if has_other or len(countersignatures) > 1 or len(tokens) > 1:
        raise SignatureError("data has been added to the signature's unsigned attributes")
    countersigners = [_verify_countersignature(value, signed) for value in countersignatures]
    check_certificates(signed.certificates, (s.certificate for s in [signer, *countersigners]))
    for token in tokens:
        _verify_time_stamp(token, signer.signature)

    yield signed
    for nested in unsigned.get(_NESTED_SIGNATURE, ()):
        yield from _verify_each(nested, file_digest)


def _verify_countersignature(element: Element, signed: SignedData) -> SignerInfo:
    countersigner = pkcs7.read_signer_info(element, signed.certificates)
    pkcs7.verify(countersigner, signed.signer.signature, allows_bare_digest=True)
    if countersigner.unsigned_attributes:
        raise SignatureError("data has been added to the signature's time stamp")
    return countersigner


def _verify_time_stamp(element: Element, signature: bytes) -> None:
    """Check that a token of RFC 3161 is intact and is for this signature. Its time is not used."""
    token = pkcs7.read_signed_data(element, _TIME_STAMP_INFO, is_time_stamp=True)
    _, _, imprint, *_ = first_element(token.content.as_bytes()).children()
    hash_id, stamped = imprint.children()
    is_for_signature = stamped.as_bytes() == pkcs7.digest(signature, pkcs7.read_hash(hash_id))
    if token.signer.unsigned_attributes or not is_for_signature:
        raise SignatureError("data has been added to the signature's time stamp")
    check_certificates(token.certificates, [token.signer.certificate])


def _signers(signatures: list[SignedData], table_size: int) -> list[Signer]:
    """Return the signers of the strong signatures, unless too much of the table is not theirs."""
    signed_bytes = Counter[str]()
    signers = []
    for signed in signatures:
        certificate = signed.signer.certificate
        fingerprint = key_fingerprint(certificate.public_key())
        signed_bytes[fingerprint] += len(signed.content.encoding)
        if _is_strong(signed.signer):
            others = [other for other in signed.certificates if other != certificate]
            signers.append(Signer(fingerprint, certificate, others))
    if not signers:
        raise SignatureError(
            f"the signature uses MD5, SHA-1, or a key weaker than {_MIN_RSA_BITS}-bit RSA"
        )
    signers = [s for s in signers if table_size - signed_bytes[s.fingerprint] <= MAX_UNSIGNED_BYTES]
    if not signers:
        limit = format_size(MAX_UNSIGNED_BYTES)
        raise SignatureError(f"the signature holds over {limit} that is not signed, the limit")
    return signers


def _is_strong(signer: SignerInfo) -> bool:
    key = signer.certificate.public_key()
    if isinstance(signer.hash, WEAK_HASHES):
        return False
    if isinstance(key, rsa.RSAPublicKey):
        return key.key_size >= _MIN_RSA_BITS
    return isinstance(key, ec.EllipticCurvePublicKey) and key.key_size >= _MIN_CURVE_BITS

"""Reading and verifying PKCS #7 `SignedData` (RFC 2315), the form of signatures and time stamps.

A malformed structure raises ValueError, and a well-formed one that is not acceptable raises
SignatureError. Nothing here decides whether a signer is trusted.
"""

from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from unswayed.extractors.authenticode.certificates import read_certificate
from unswayed.extractors.authenticode.der import CONTEXT_0, CONTEXT_1, SET, Element
from unswayed.extractors.authenticode.table import SignatureError

_SIGNED_DATA = "1.2.840.113549.1.7.2"
_CONTENT_TYPE = "1.2.840.113549.1.9.3"
_MESSAGE_DIGEST = "1.2.840.113549.1.9.4"
_CMS_VERSIONS = [1, 3, 4, 5]
_NULL = b"\x05\x00"

_HASHES: dict[str, hashes.HashAlgorithm] = {
    "1.2.840.113549.2.5": hashes.MD5(),
    "1.3.14.3.2.26": hashes.SHA1(),
    "2.16.840.1.101.3.4.2.1": hashes.SHA256(),
    "2.16.840.1.101.3.4.2.2": hashes.SHA384(),
    "2.16.840.1.101.3.4.2.3": hashes.SHA512(),
}
# A signature's algorithm is named by its type of key, alone or together with a hash function.
_RSA_ALGORITHMS = {
    "1.2.840.113549.1.1.1": None,
    "1.2.840.113549.1.1.4": "md5",
    "1.2.840.113549.1.1.5": "sha1",
    "1.2.840.113549.1.1.11": "sha256",
    "1.2.840.113549.1.1.12": "sha384",
    "1.2.840.113549.1.1.13": "sha512",
}
_ECDSA_ALGORITHMS = {
    "1.2.840.10045.2.1": None,
    "1.2.840.10045.4.1": "sha1",
    "1.2.840.10045.4.3.2": "sha256",
    "1.2.840.10045.4.3.3": "sha384",
    "1.2.840.10045.4.3.4": "sha512",
}

Attributes = dict[str, list[Element]]
"""The values of each attribute, by its object identifier."""


class SignerInfo(NamedTuple):
    """One signature. It signs some attributes, among which is the digest of the content."""

    certificate: x509.Certificate
    """Only its key is checked here. Anyone may have written the rest."""
    hash: hashes.HashAlgorithm
    signed_bytes: bytes
    signed_attributes: Attributes
    algorithm: str
    signature: bytes
    unsigned_attributes: Attributes


class SignedData(NamedTuple):
    """Some content with one signature."""

    listed_hashes: list[hashes.HashAlgorithm]
    content: Element
    certificates: list[x509.Certificate]
    signer: SignerInfo


def read_signed_data(
    element: Element, content_type: str, *, is_time_stamp: bool = False
) -> SignedData:
    """Read a `ContentInfo` that holds `SignedData`, and verify its signature.

    Microsoft's time stamps may carry attribute certificates, which `is_time_stamp` passes over.
    Revocation lists are refused, since no signature covers them.
    """
    fields = _content_of(element, _SIGNED_DATA).children()
    version, listed_hashes, content_info, certificate_set, signers = fields
    if version.as_integer() not in (_CMS_VERSIONS if is_time_stamp else [1]):
        raise ValueError("the structure has an unknown version")
    content = _content_of(content_info, content_type)
    certificates = [
        read_certificate(certificate)
        for certificate in dict.fromkeys(certificate_set.children(CONTEXT_0))
        if not (is_time_stamp and certificate.tag == CONTEXT_1)
    ]
    signer = read_signer_info(signers.only_child(SET), certificates)
    (signed_type,) = signer.signed_attributes.get(_CONTENT_TYPE, [])
    if signed_type.as_oid() != content_type:
        raise ValueError("another type of content was signed")
    verify(signer, content.contents)
    return SignedData(
        listed_hashes=list(map(read_hash, listed_hashes.children(SET))),
        content=content,
        certificates=certificates,
        signer=signer,
    )


def read_signer_info(element: Element, certificates: list[x509.Certificate]) -> SignerInfo:
    """Read a `SignerInfo`, whose certificate must be one of `certificates`."""
    version, identifier, hash_id, signed, algorithm, signature, *rest = element.children()
    if version.as_integer() != 1 or len(rest) > 1:
        raise ValueError("a signature has an unknown version or field")
    issuer, serial_number = identifier.children()
    (certificate,) = (
        certificate
        for certificate in certificates
        if certificate.serial_number == serial_number.as_integer()
        and certificate.issuer.public_bytes() == issuer.encoding
    )
    return SignerInfo(
        certificate=certificate,
        hash=read_hash(hash_id),
        signed_bytes=bytes([SET]) + signed.encoding[1:],  # They were signed under this tag.
        signed_attributes=_read_attributes(signed.children(CONTEXT_0)),
        algorithm=_read_algorithm(algorithm),
        signature=signature.as_bytes(),
        unsigned_attributes=_read_attributes(rest[0].children(CONTEXT_1)) if rest else {},
    )


def verify(signer: SignerInfo, content: bytes, *, allows_bare_digest: bool = False) -> None:
    """Raise SignatureError unless the key of the signer's certificate signed this content.

    Some old time-stamping services padded the digest without naming its algorithm, which
    `allows_bare_digest` accepts.
    """
    (signed_digest,) = signer.signed_attributes.get(_MESSAGE_DIGEST, [])
    key = signer.certificate.public_key()
    if (_RSA_ALGORITHMS | _ECDSA_ALGORITHMS).get(signer.algorithm) not in (None, signer.hash.name):
        raise ValueError("the signature names two different hash functions")
    try:
        if signed_digest.as_bytes() != digest(content, signer.hash):
            raise InvalidSignature
        if isinstance(key, rsa.RSAPublicKey) and signer.algorithm in _RSA_ALGORITHMS:
            if not (allows_bare_digest and _signs_bare_digest(key, signer)):
                key.verify(signer.signature, signer.signed_bytes, padding.PKCS1v15(), signer.hash)
        elif isinstance(key, ec.EllipticCurvePublicKey) and signer.algorithm in _ECDSA_ALGORITHMS:
            key.verify(signer.signature, signer.signed_bytes, ec.ECDSA(signer.hash))
        else:
            raise SignatureError("the signature uses neither RSA with PKCS #1 v1.5 nor ECDSA")
    except InvalidSignature:
        raise SignatureError("the signature does not verify") from None


def read_hash(element: Element) -> hashes.HashAlgorithm:
    """Return the hash function that an `AlgorithmIdentifier` names."""
    algorithm = _HASHES.get(_read_algorithm(element))
    if algorithm is None:
        raise SignatureError("the signature uses an unknown hash function")
    return algorithm


def digest(data: bytes, algorithm: hashes.HashAlgorithm) -> bytes:
    """Return the digest of some bytes."""
    context = hashes.Hash(algorithm)
    context.update(data)
    return context.finalize()


def _content_of(content_info: Element, content_type: str) -> Element:
    found_type, content = content_info.children()
    if found_type.as_oid() != content_type:
        raise ValueError("the content is of another type")
    return content.only_child(CONTEXT_0)


def _read_algorithm(element: Element) -> str:
    identifier, *parameters = element.children()
    if [parameter.encoding for parameter in parameters] not in ([], [_NULL]):
        raise SignatureError("the signature names an algorithm with unknown parameters")
    return identifier.as_oid()


def _read_attributes(elements: list[Element]) -> Attributes:
    attributes: Attributes = {}
    for element in elements:
        identifier, values = element.children()
        attributes.setdefault(identifier.as_oid(), []).extend(values.children(SET))
    return attributes


def _signs_bare_digest(key: rsa.RSAPublicKey, signer: SignerInfo) -> bool:
    recovered = key.recover_data_from_signature(signer.signature, padding.PKCS1v15(), None)
    return recovered == digest(signer.signed_bytes, signer.hash)

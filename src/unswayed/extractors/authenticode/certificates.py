"""Reading the certificates that come with a signature, and checking them against each other.

The signer signs none of them, so they are checked as far as they can be without a list of roots. A
malformed one raises ValueError. Nothing here decides whether a signer is trusted.
"""

from collections.abc import Iterable

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from unswayed.extractors.authenticode.der import (
    BIT_STRING,
    CONTEXT_0,
    Element,
    first_element,
    sequence_of,
)
from unswayed.extractors.authenticode.table import SignatureError

WEAK_HASHES = (hashes.MD5, hashes.SHA1)

# Positions in the signed part of a certificate, after its optional version.
_ALGORITHM, _ISSUER, _SUBJECT = 1, 2, 4


def read_certificate(element: Element) -> x509.Certificate:
    """Read a certificate, and check the fields beside its signature, which that does not cover."""
    certificate = x509.load_der_x509_certificate(element.encoding)
    signed, algorithm, signature = element.children()
    _, fields = _split_version(signed)
    has_unused_bits = not signature.expect(BIT_STRING).contents.startswith(b"\0")
    if has_unused_bits or algorithm != fields[_ALGORITHM]:
        raise ValueError("a certificate has been changed outside its signed part")
    return certificate


def check_certificates(
    certificates: list[x509.Certificate], signers: Iterable[x509.Certificate]
) -> None:
    """Raise SignatureError unless each certificate is a signer's, or is in the chain above one.

    No signature covers the list of certificates, so a further one is a known place to hide data. A
    certificate whose issuer is present must have been signed by it.
    """
    pending = list(signers)
    used = set(pending)
    while pending:
        certificate = pending.pop()
        named = [other for other in certificates if other.subject == certificate.issuer]
        issuers = {issuer for issuer in named if _is_issued_by(certificate, issuer)}
        if not issuers and (named or _was_self_signed(certificate)):
            raise SignatureError("a certificate in the signature was not signed by its issuer")
        pending += issuers - used
        used |= issuers
    if len(used) < len(certificates):
        raise SignatureError("the signature holds a certificate that it does not need")


def _split_version(signed: Element) -> tuple[list[Element], list[Element]]:
    fields = signed.children()
    start = int(fields[0].tag == CONTEXT_0)
    return fields[:start], fields[start:]


def _was_self_signed(certificate: x509.Certificate) -> bool:
    """Return whether a certificate is a self-signed one in which one of the two names was changed.

    It would otherwise pass for one whose issuer is absent, and whose signature cannot be checked.
    """
    signed, *rest = first_element(certificate.public_bytes(Encoding.DER)).children()
    version, fields = _split_version(signed)
    for name in fields[_ISSUER], fields[_SUBJECT]:
        fields[_ISSUER] = fields[_SUBJECT] = name
        restored_part = first_element(sequence_of([*version, *fields]))
        restored = x509.load_der_x509_certificate(sequence_of([restored_part, *rest]))
        try:
            if _is_issued_by(restored, restored):
                return True
        except UnsupportedAlgorithm:  # An absent issuer may use any algorithm.
            return False
    return False


def _is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        key, algorithm = issuer.public_key(), certificate.signature_hash_algorithm
        if isinstance(key, rsa.RSAPublicKey) and isinstance(algorithm, WEAK_HASHES):
            # The method below refuses these, but a weak signature often accompanies a strong one.
            signed_bytes = certificate.tbs_certificate_bytes
            key.verify(certificate.signature, signed_bytes, padding.PKCS1v15(), algorithm)
        else:
            certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, ValueError, TypeError):
        return False
    return True

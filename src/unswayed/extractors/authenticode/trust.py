"""Deciding whether a verified signer is one that the user trusts.

A signer is trusted if its key is listed, or if its certificate has a chain that verifies to a
listed one. A name never counts. The chain is verified by `cryptography`, under the rules of RFC
5280, but at a time when all its certificates were valid. So a verdict does not depend on the date,
and neither time stamps nor revocation play any part.
"""

import warnings
from dataclasses import dataclass
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509 import verification
from cryptography.x509.oid import ExtendedKeyUsageOID
from cryptography.x509.verification import Criticality, ExtensionPolicy

from unswayed.extractors.authenticode.signatures import CERTIFICATE_ERRORS, Signer
from unswayed.threats.signers import SIGNER_PREFIX

_PURPOSES = {ExtendedKeyUsageOID.CODE_SIGNING, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}


@dataclass(frozen=True)
class TrustedSigners:
    """The user's list of signers, as plain data that can be sent to other processes."""

    fingerprints: frozenset[str]
    """SHA-256 digests in lower-case hex, each of a signer's key or of its whole certificate."""
    certificates: tuple[bytes, ...]
    """The listed certificates, in DER. Their keys are among the `fingerprints` too."""

    def reason_to_trust(self, signer: Signer) -> str | None:
        """Return the `reason` of the verdict if this signer is trusted, and otherwise None."""
        feature = SIGNER_PREFIX + signer.fingerprint
        thumbprint = signer.certificate.fingerprint(hashes.SHA256()).hex()
        if signer.fingerprint in self.fingerprints or thumbprint in self.fingerprints:
            return f"it is signed by the trusted signer {feature}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `cryptography` warns of unusual certificates.
            if chain := _verified_chain(signer, self._roots_named_by(signer)):
                return (
                    f"it is signed by {_name(chain[0])} ({feature}), whose chain verifies to the "
                    f"trusted certificate of {_name(chain[-1])}"
                )
        return None

    def note_on_chain(self, signer: Signer) -> str | None:
        """Return a note for a signer that is not trusted, if its chain names a listed issuer."""
        with warnings.catch_warnings(action="ignore"):
            roots = self._roots_named_by(signer)
        if not roots:
            return None
        note = "its signer names a trusted issuer, but its chain does not verify"
        chain = [signer.certificate, *signer.others, *roots]
        if any(certificate.version is x509.Version.v1 for certificate in chain):
            note += (
                ": it has a certificate of version 1, so issue that again with extensions, or "
                "list the signer's key"
            )
        return note

    def _roots_named_by(self, signer: Signer) -> list[x509.Certificate]:
        issuers = {certificate.issuer for certificate in (signer.certificate, *signer.others)}
        return [root for root in _load(self.certificates) if root.subject in issuers]


@lru_cache(maxsize=1)
def _load(certificates: tuple[bytes, ...]) -> list[x509.Certificate]:
    return list(map(x509.load_der_x509_certificate, certificates))


def _verified_chain(signer: Signer, roots: list[x509.Certificate]) -> list[x509.Certificate]:
    """Return a chain from the signer to one of the roots, or an empty list if there is none."""
    if not roots:
        return []
    builder = (
        verification.PolicyBuilder()
        .store(verification.Store(roots))
        .extension_policies(ca_policy=_AUTHORITY_POLICY, ee_policy=_SIGNER_POLICY)
    )
    # If some certificates were ever valid together, they were when the last of them became valid.
    certificates = [signer.certificate, *signer.others, *roots]
    for time in sorted({certificate.not_valid_before_utc for certificate in certificates}):
        verifier = builder.time(time).build_client_verifier()
        try:
            return verifier.verify(signer.certificate, signer.others).chain
        except (verification.VerificationError, *CERTIFICATE_ERRORS):
            continue
    return []


def _name(certificate: x509.Certificate) -> str:
    """Return the quoted common name of a certificate, with its control characters escaped."""
    names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return repr(names[0].value if names else certificate.subject.rfc4514_string())


# A certificate that lacks one of these two extensions is not restricted by it, as on Windows.
def _check_purpose(_policy: object, _: object, usage: x509.ExtendedKeyUsage | None) -> None:
    if usage is not None and _PURPOSES.isdisjoint(usage):
        raise ValueError("the certificate is not for signing code")


def _check_signs_data(_policy: object, _: object, usage: x509.KeyUsage | None) -> None:
    if usage is not None and not usage.digital_signature:
        raise ValueError("the key is not for signing")


def _check_signs_certificates(_policy: object, _: object, usage: x509.KeyUsage | None) -> None:
    if usage is not None and not usage.key_cert_sign:
        raise ValueError("the key is not for signing certificates")


def _check_is_authority(_policy: object, _: object, constraints: x509.BasicConstraints) -> None:
    if not constraints.ca:
        raise ValueError("the certificate is not an authority's")


# Any other extension that is critical fails the chain. The verifier checks path lengths itself.
_COMMON_POLICY = (
    ExtensionPolicy.permit_all()
    .may_be_present(x509.ExtendedKeyUsage, Criticality.AGNOSTIC, _check_purpose)
    .may_be_present(x509.SubjectAlternativeName, Criticality.AGNOSTIC, None)
)
_SIGNER_POLICY = _COMMON_POLICY.may_be_present(
    x509.KeyUsage, Criticality.AGNOSTIC, _check_signs_data
)
_AUTHORITY_POLICY = _COMMON_POLICY.may_be_present(
    x509.KeyUsage, Criticality.AGNOSTIC, _check_signs_certificates
).require_present(x509.BasicConstraints, Criticality.AGNOSTIC, _check_is_authority)

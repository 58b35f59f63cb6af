"""Reading the file of `--trusted-signers`: certificates, public keys and key fingerprints."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from unswayed.errors import UnswayedError, warn
from unswayed.extractors.authenticode.signatures import CERTIFICATE_ERRORS, key_fingerprint
from unswayed.extractors.authenticode.trust import TrustedSigners
from unswayed.threats.signers import SIGNER_PREFIX
from unswayed.util.files import StrPath, read_error
from unswayed.util.limits import format_size
from unswayed.util.text import format_count, quote

MAX_FILE_BYTES = 16 << 20

# A sequence of 128 bytes or more, or of no stated length. No text starts so.
_DER_STARTS = (b"\x30\x80", b"\x30\x81", b"\x30\x82", b"\x30\x83")
_PEM_BEGIN = re.compile(r"-----BEGIN (.*)-----")
# What `extract --signers` or `openssl x509 -fingerprint` writes before the digits.
_LABEL = re.compile(rf"\A(?:{re.escape(SIGNER_PREFIX)}|sha(?:1|-?256|2-256) fingerprint=)")
_HEX = re.compile(r"[0-9a-f]+")
_SHA256_DIGITS = 64
_SHA1_DIGITS = 40
_REMEDY = (
    "List a certificate in PEM, or a key as `unswayed extract --signers` writes it for a program "
    f"that you trust: {SIGNER_PREFIX}..."
)
# A bundle is not read as it is, because it usually holds a public root, which trusts its customers.
_BUNDLE_REMEDY = (
    "If it is a bundle, such as a .p7b file, print its certificates with `openssl pkcs7 -inform "
    "{} -print_certs -in FILE`, and list only those that you trust."
)


def read_trusted_signers(path: StrPath) -> TrustedSigners:
    """Read one certificate in DER, or a text with any number of PEM blocks and fingerprints.

    Raises
    ------
    UnswayedError
        If the file cannot be read, lists no signer, or lists one by name.
    """
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise read_error(path, error) from error
    if len(data) > MAX_FILE_BYTES:
        raise UnswayedError(
            f"{path}: it has over {format_size(MAX_FILE_BYTES)}, the limit for a list of signers. "
            "Check that it is the right file."
        )
    signers = _SignerList(path)
    if data.startswith(_DER_STARTS):
        try:
            with warnings.catch_warnings(action="ignore"):
                signers.add_certificate(x509.load_der_x509_certificate(data))
        except CERTIFICATE_ERRORS as error:
            raise UnswayedError(
                f"{path}: this is not a certificate, or it is damaged. "
                f"{_BUNDLE_REMEDY.format('DER')}"
            ) from error
    else:
        try:
            signers.add_text(data.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise UnswayedError(
                f"{path}: this is neither a certificate nor UTF-8 text. Save a list of signers as "
                "UTF-8."
            ) from error
    if not signers.fingerprints:
        raise UnswayedError(f"{path}: it lists no signer. {_REMEDY}")
    return TrustedSigners(frozenset(signers.fingerprints), tuple(signers.certificates))


class _SignerList:
    """Collects the entries of one file."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        self.fingerprints: set[str] = set()
        self.certificates: list[bytes] = []

    def add_certificate(self, certificate: x509.Certificate) -> None:
        certificate.subject.public_bytes()  # A damaged name must fail now, and not during a scan.
        self.fingerprints.add(key_fingerprint(certificate.public_key()))
        self.certificates.append(certificate.public_bytes(serialization.Encoding.DER))

    def add_text(self, text: str) -> None:
        """Add the PEM blocks and the fingerprints of a text.

        OpenSSL writes descriptions around PEM blocks. So other lines are an error only in a text
        without such blocks, and otherwise cause a warning.
        """
        lines = enumerate(map(str.strip, text.splitlines()), 1)
        unknown = []
        has_blocks = False
        for number, line in lines:
            entry = line.partition("#")[0].strip("\"', \t")
            digits = _LABEL.sub("", entry.lower()).replace(":", "").replace(" ", "")
            if begin := _PEM_BEGIN.fullmatch(line):
                self._add_block(begin[1], number, lines)
                has_blocks = True
            elif len(digits) == _SHA256_DIGITS and _HEX.fullmatch(digits):
                self.fingerprints.add(digits)
            elif entry:
                unknown.append(f"{self._path}, line {number}: {_explain(entry, digits)}")
        if unknown and not has_blocks:
            raise UnswayedError(f"{unknown[0]} {_REMEDY}")
        if unknown:
            warn(f"{unknown[0]} Ignored {format_count(len(unknown), 'line')} outside PEM blocks.")

    def _add_block(self, label: str, number: int, lines: Iterator[tuple[int, str]]) -> None:
        """Add the PEM block that began on the line `number`, taking its rest from `lines`."""
        place = f"{self._path}, line {number}"
        if label not in ("CERTIFICATE", "PUBLIC KEY"):
            remedy = _BUNDLE_REMEDY.format("PEM") if label == "PKCS7" else _REMEDY
            raise UnswayedError(
                f"{place}: a block of the kind {quote(label)} does not belong here. {remedy}"
            )
        block = [f"-----BEGIN {label}-----"]
        for _, line in lines:
            block.append(line)
            if line.startswith("-----"):
                break
        pem = "\n".join(filter(None, block)).encode()
        try:
            with warnings.catch_warnings(action="ignore"):
                if label == "CERTIFICATE":
                    self.add_certificate(x509.load_pem_x509_certificate(pem))
                else:
                    self.fingerprints.add(key_fingerprint(serialization.load_pem_public_key(pem)))
        except CERTIFICATE_ERRORS as error:
            raise UnswayedError(
                f"{place}: this is not a {label.lower()}, or it is damaged. Copy the whole block "
                "again, from its BEGIN line to its END line."
            ) from error


def _explain(entry: str, digits: str) -> str:
    """Say why a line identifies no signer."""
    if not _HEX.fullmatch(digits):
        return (
            f"{quote(entry)} is no certificate or fingerprint. A name cannot identify a signer, "
            "since anyone can put it in a certificate."
        )
    if len(digits) == _SHA1_DIGITS:
        return f"{quote(entry)} is a SHA-1 thumbprint, which is too weak to identify a signer."
    return f"{quote(entry)} has {len(digits)} digits, and a fingerprint has {_SHA256_DIGITS}."

"""Tests that only an intact signature, by a listed key or under a listed root, gives trust."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization.pkcs7 import serialize_certificates
from support import signing
from support.pe_fixture import OPTIONAL_HEADER, build_pe, patched
from support.signing import (
    CHECKSUM,
    COUNTERSIGNATURE,
    NESTED,
    TIME_STAMP,
    attribute,
    authority,
    identity,
    key_usage,
    octets,
    sign,
    signature_of,
    table_entry,
    time_stamp,
    with_table,
)

from unswayed.errors import UnswayedError, UnswayedWarning
from unswayed.extractors.authenticode.trust_file import read_trusted_signers
from unswayed.extractors.base import NeedsChildProcessError, UnreadableError
from unswayed.extractors.pe import PeExtractor

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
needs_peer = pytest.mark.skipif(not shutil.which("osslsigncode"), reason="needs osslsigncode")

IMPORTS = [("k.dll", [f"F{i}" for i in range(10)])]
IMAGE = build_pe(IMPORTS)
ROOT = authority("Root")
ISSUER = authority("Issuer", ROOT, [key_usage("key_cert_sign")], path_length=0)
VENDOR = identity("Vendor", ISSUER, [signing.CODE_SIGNING, key_usage("digital_signature")])
RSA_VENDOR = identity("RSA vendor", ISSUER, key=rsa.generate_private_key(65537, 2048))
STRANGER = identity("Vendor")
SERVER = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
PAYLOAD = b"a payload " * 8


def trusting(content):
    Path("trusted").write_bytes(content if isinstance(content, bytes) else content.encode())
    return PeExtractor(writes_signers=True, trusted=read_trusted_signers("trusted"))


def signers_in(extraction):
    return [name for name in extraction.features if name.startswith("@")]


def without_root(signer):
    return replace(signer, chain=signer.chain[:-1])


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("signer", "hash_name"), [(VENDOR, "sha256"), (RSA_VENDOR, "sha384")])
def test_a_signer_is_trusted_by_key_or_by_any_certificate_of_its_chain(signer, hash_name, bits):
    image = sign(build_pe(IMPORTS, bits=bits), without_root(signer), hash_name)
    for listed in signer.feature, signer.pem, ISSUER.pem, ROOT.pem:
        extraction = trusting(listed).extract(image)
        assert signer.feature in extraction.trusted_because
        assert (signers_in(extraction), extraction.note) == ([signer.feature], None)
    for unrelated in STRANGER.pem, authority("Root").pem, ROOT.feature:
        assert trusting(unrelated).extract(image).trusted_because is None


def test_signatures_are_verified_only_on_request_and_never_in_the_main_process():
    image = sign(IMAGE, VENDOR)
    assert PeExtractor().extract_in_main_process(image) == PeExtractor().extract(IMAGE)
    only_trusts = replace(trusting(ROOT.pem), writes_signers=False)
    assert only_trusts.extract(image).features == PeExtractor().extract(IMAGE).features
    assert only_trusts.extract_in_main_process(IMAGE) == PeExtractor().extract(IMAGE)
    with pytest.raises(NeedsChildProcessError):
        only_trusts.extract_in_main_process(image)


def signed_with_time_stamp():
    return sign(IMAGE, VENDOR, unsigned=lambda value: [time_stamp(identity("Clock", ROOT), value)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_image", "signer", "mask"),
    [(signed_with_time_stamp, VENDOR, 0x40), (lambda: sign(IMAGE, STRANGER), STRANGER, 1)],
)
def test_a_change_to_any_byte_but_the_checksum_removes_the_trust(make_image, signer, mask):
    image = make_image()
    extractor = trusting(signer.feature)
    accepted = []
    for offset, byte in enumerate(image):
        try:
            extraction = extractor.extract(patched(image, offset, byte ^ mask, "B"))
        except UnreadableError:
            continue
        if extraction.trusted_because or signers_in(extraction):
            accepted.append(offset)
    assert set(accepted) == {*range(CHECKSUM, CHECKSUM + 4)}


def test_fields_that_no_signature_covers_are_checked():
    signers = (identity("Vendor", ISSUER) for _ in range(100))
    signer = next(each for each in signers if each.chain[0].signature[-1] % 2 == 0)
    image = sign(IMAGE, replace(signer, chain=signer.chain[:1]))
    unused_bits = image.index(signer.chain[0].signature) - 1
    outer_algorithm = unused_bits - 3  # Its last byte names the hash function.
    by_rsa = sign(IMAGE, RSA_VENDOR)
    rsa_algorithm = signing.oid("1.2.840.113549.1.1.1")
    names_sha1 = by_rsa.rindex(rsa_algorithm) + len(rsa_algorithm) - 1
    extractor = trusting(f"{signer.feature}\n{RSA_VENDOR.feature}")
    for intact, offset, byte in (
        (image, unused_bits, 1),
        (image, outer_algorithm, 3),
        (by_rsa, names_sha1, 5),
    ):
        assert extractor.extract(intact).trusted_because
        assert "malformed" in extractor.extract(patched(intact, offset, byte, "B")).note


def faulty_files():
    """Yield files that the vendor has signed, with a fault and the words that describe it."""
    signature = signature_of(IMAGE, VENDOR)
    entry = table_entry(signature)

    def with_unsigned(*attributes):
        return sign(IMAGE, VENDOR, unsigned=lambda _: attributes)

    def stamped(stamp):
        return sign(IMAGE, VENDOR, unsigned=lambda value: [stamp(value)])

    yield "data follows", with_table(IMAGE, entry) + PAYLOAD
    yield "data follows", with_table(IMAGE, entry) + b"\0"
    yield "data follows", with_table(IMAGE, entry + PAYLOAD)
    yield "data follows", with_table(IMAGE, entry + entry)
    yield "data follows", with_table(IMAGE, table_entry(signature + PAYLOAD))
    yield "data follows", with_table(IMAGE, table_entry(signature + bytes(8)))
    yield "data follows", with_table(IMAGE, table_entry(signature + b"\1"))
    yield "cut off", with_table(IMAGE, entry)[:-8]
    yield "has changed", with_table(IMAGE + PAYLOAD, entry)
    yield "has changed", with_table(build_pe([*IMPORTS, ("a.dll", ["G"])]), entry)
    yield "overlaps", sign(patched(IMAGE, OPTIONAL_HEADER + 256, 0x400), VENDOR)

    yield (
        "unsigned attributes",
        with_unsigned(attribute("1.3.6.1.4.1.42921.1.2.1", octets(PAYLOAD))),
    )
    for known in NESTED, TIME_STAMP, COUNTERSIGNATURE:
        yield "malformed", with_unsigned(attribute(known, octets(PAYLOAD)))
    yield "time stamp", stamped(lambda _: time_stamp(STRANGER, b"another signature"))
    in_stamp = [attribute("1.2.3", octets(PAYLOAD))]
    yield "time stamp", stamped(lambda value: time_stamp(STRANGER, value, lambda _: in_stamp))
    yield "does not need", sign(IMAGE, replace(VENDOR, chain=VENDOR.chain + STRANGER.chain))
    yield "malformed", sign(IMAGE, VENDOR, surplus=signing.tagged(0xA1, octets(PAYLOAD)))
    yield "malformed", with_table(IMAGE, table_entry(b"\x30\x83\0" + signature[2:]))
    yield "malformed", with_table(IMAGE, table_entry(b"\x30\x80" + signature[4:] + bytes(2)))

    large = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), PAYLOAD * 1000)
    smuggler = identity("Smuggler", extensions=[large])
    yield "64 KiB", stamped(lambda value: time_stamp(smuggler, value))
    yield "64 KiB", with_unsigned(attribute(NESTED, signature_of(IMAGE, smuggler)))
    yield "has changed", with_unsigned(attribute(NESTED, signature_of(build_pe(), STRANGER)))
    yield "over 8", with_unsigned(attribute(NESTED, *[signature] * 8))

    yield "does not verify", sign(IMAGE, replace(VENDOR, key=STRANGER.key))
    yield "SHA-1", sign(IMAGE, VENDOR, "sha1")
    yield "MD5", sign(IMAGE, RSA_VENDOR, "md5")
    for weak_key in rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP192R1()):
        yield "weaker", sign(IMAGE, identity("Vendor", ISSUER, key=weak_key))


@pytest.mark.parametrize(("words", "image"), [pytest.param(*f, id=f[0]) for f in faulty_files()])
def test_a_faulty_signature_gives_no_trust_and_no_feature(words, image):
    extraction = trusting(ROOT.pem + VENDOR.pem).extract(image)
    assert (extraction.trusted_because, signers_in(extraction)) == (None, [])
    assert words in extraction.note


def test_a_weak_signature_may_accompany_a_strong_one():
    nested = [attribute(NESTED, signature_of(IMAGE, VENDOR), signature_of(IMAGE, RSA_VENDOR))]
    image = sign(IMAGE, STRANGER, "sha1", unsigned=lambda _: nested)
    extraction = trusting(RSA_VENDOR.feature).extract(image)
    assert signers_in(extraction) == sorted([VENDOR.feature, RSA_VENDOR.feature])
    assert RSA_VENDOR.feature in extraction.trusted_because
    assert trusting(STRANGER.feature).extract(image).trusted_because is None


def test_a_countersigner_is_no_signer():
    def countersignature(value):
        info = signing.signer_info(VENDOR, value, "1.2.840.113549.1.7.1")
        return [attribute(COUNTERSIGNATURE, info)]

    signer = replace(STRANGER, chain=STRANGER.chain + VENDOR.chain)
    extraction = trusting(ROOT.pem + VENDOR.pem).extract(
        sign(IMAGE, signer, unsigned=countersignature)
    )
    assert (extraction.trusted_because, signers_in(extraction)) == (None, [STRANGER.feature])


def under_root(*extensions, **options):
    return identity("Vendor", authority("Issuer", ROOT, extensions, **options))


UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), b"\5\0")
NOT_AN_AUTHORITY = x509.BasicConstraints(ca=False, path_length=None)
CHAINS = {
    "forged signer": (False, STRANGER),
    "forged root": (False, identity("Vendor", authority("Issuer", authority("Root")))),
    "forged issuer": (False, without_root(identity("Vendor", authority("Root")))),
    "issued by a signer": (False, identity("Other", VENDOR)),
    "issuer is no CA": (False, identity("Other", identity("Issuer", ROOT, [NOT_AN_AUTHORITY]))),
    "path too long": (False, identity("Vendor", authority("Further", ISSUER))),
    "missing issuer": (False, replace(VENDOR, chain=VENDOR.chain[:1])),
    "issuer may not certify": (False, under_root(key_usage("digital_signature"))),
    "issuer for servers": (False, under_root(SERVER)),
    "signer for servers": (False, identity("Vendor", ISSUER, [SERVER])),
    "signer may not sign": (False, identity("Vendor", ISSUER, [key_usage("key_agreement")])),
    "unknown critical extension": (False, identity("Vendor", ISSUER, [UNKNOWN])),
    "never valid together": (False, identity("Vendor", ISSUER, years=(2010, 2011))),
    "expired": (True, identity("Vendor", ISSUER, years=(2020, 2021))),
    "issuer renewed later": (True, under_root(years=(2022, 2023))),
    "issuer for code": (True, under_root(signing.CODE_SIGNING)),
    "no extensions": (True, identity("Vendor", ISSUER, [])),
}


@pytest.mark.parametrize(("is_trusted", "signer"), CHAINS.values(), ids=CHAINS)
def test_a_chain_must_verify(is_trusted, signer):
    extraction = trusting(ROOT.pem + RSA_VENDOR.pem).extract(sign(IMAGE, signer))
    assert signers_in(extraction) == [signer.feature]
    assert bool(extraction.trusted_because) == is_trusted
    names_root = signer.chain[-1].issuer == ROOT.chain[0].subject
    assert ("does not verify" in (extraction.note or "")) == (names_root and not is_trusted)


def test_a_chain_with_a_certificate_of_version_1_is_refused_with_that_cause():
    signer = identity("Vendor", ROOT, [])
    fields = asn1_x509.Certificate.load(signer.chain[0].public_bytes(signing.DER))
    fields["tbs_certificate"]["version"] = "v1"
    signed = fields["tbs_certificate"].dump(force=True)
    fields["signature_value"] = ROOT.key.sign(signed, ec.ECDSA(hashes.SHA256()))
    old = x509.load_der_x509_certificate(fields.dump(force=True))
    image = sign(IMAGE, replace(signer, chain=(old,)))
    assert "version 1" in trusting(ROOT.pem).extract(image).note
    assert trusting(signer.feature).extract(image).trusted_because


def test_a_listed_signer_cannot_vouch_for_another():
    image = sign(IMAGE, identity("Other", VENDOR))
    assert trusting(VENDOR.pem).extract(image).trusted_because is None


def test_a_name_is_shown_only_from_a_verified_chain_and_is_escaped():
    renamed = identity("Microsoft", key=VENDOR.key)
    assert "Microsoft" not in trusting(VENDOR.pem).extract(sign(IMAGE, renamed)).trusted_because
    hostile = identity("a\x1b[2Jb", ISSUER)
    assert "'a\\x1b[2Jb'" in trusting(ROOT.pem).extract(sign(IMAGE, hostile)).trusted_because


def ways_to_list():
    digits = VENDOR.feature.rpartition(":")[2]
    public_key = VENDOR.key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return {
        "DER": ROOT.chain[0].public_bytes(signing.DER),
        "several PEM": STRANGER.pem + "\n" + ROOT.pem,
        "from Windows": "\ufeff" + ROOT.pem.replace("\n", "\r\n"),
        "public key": public_key,
        "comments": f"# Our vendors\n\n{STRANGER.feature}\n  {VENDOR.feature}  # Vendor\n",
        "copied from JSON": f'"{VENDOR.feature}",',
        "mixed": STRANGER.pem + digits,
        "colons": bytes.fromhex(digits).hex(":").upper(),
        "thumbprint": VENDOR.chain[0].fingerprint(hashes.SHA256()).hex(),
        "openssl": f"sha256 Fingerprint={VENDOR.chain[0].fingerprint(hashes.SHA256()).hex(':')}",
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", ways_to_list().values(), ids=ways_to_list())
def test_the_list_takes_what_users_have(content):
    assert trusting(content).extract(sign(IMAGE, VENDOR)).trusted_because


def test_text_around_certificates_is_ignored_with_a_warning():
    with pytest.warns(UnswayedWarning, match="line 1.*A name cannot.*Ignored 2 lines"):
        extractor = trusting(f"subject=CN = Root\nVendor\n{ROOT.pem}")
    assert extractor.extract(sign(IMAGE, VENDOR)).trusted_because
    assert not extractor.extract(sign(IMAGE, STRANGER)).trusted_because


BAD_LISTS = {
    "line 2.*anyone can put it.*extract --signers": f"{VENDOR.feature}\nMicrosoft Corporation",
    "A name cannot": "@signer=Contoso",
    "SHA-1 thumbprint": "ab" * 20,
    "Fingerprint.* is a SHA-1": "SHA1 Fingerprint=" + ":".join(["AB"] * 20),
    "p7b.*-inform DER": serialize_certificates([*VENDOR.chain], signing.DER),
    "p7b.*-inform PEM": serialize_certificates([*VENDOR.chain], serialization.Encoding.PEM),
    "63 digits": VENDOR.feature[:-1],
    "lists no signer": "# nothing\n",
    "line 1: this is not a certificate": ROOT.pem[:200],
    "trusted: this is not a certificate": ROOT.chain[0].public_bytes(signing.DER)[:-1],
    "'PRIVATE KEY' does not belong": "-----BEGIN PRIVATE KEY-----\nAA==\n-----END PRIVATE KEY-----",
    "UTF-8": VENDOR.feature.encode("utf-16"),
}


@pytest.mark.parametrize(("message", "content"), BAD_LISTS.items(), ids=BAD_LISTS)
def test_a_bad_list_is_refused_with_the_cause(message, content):
    with pytest.raises(UnswayedError, match=message):
        trusting(content)


def run_peer(*arguments):
    return subprocess.run(["osslsigncode", *arguments], capture_output=True).returncode


@needs_peer
@pytest.mark.parametrize("signer", [VENDOR, RSA_VENDOR], ids=["ECDSA", "RSA"])
def test_signatures_agree_with_osslsigncode(signer):
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    Path("key").write_bytes(signer.key.private_bytes(pem, form, serialization.NoEncryption()))
    Path("chain").write_text(signer.pem + ISSUER.pem)
    Path("root").write_text(ROOT.pem)
    Path("unsigned").write_bytes(IMAGE + b"an overlay of odd length.")
    Path("ours").write_bytes(sign(IMAGE, signer))
    assert run_peer("verify", "-CAfile", "root", "-in", "ours") == 0

    def is_trusted(source, target, *options):
        keys = "-certs", "chain", "-key", "key"
        assert run_peer("sign", *keys, *options, "-in", source, "-out", target) == 0
        return bool(trusting(ROOT.pem).extract(Path(target).read_bytes()).trusted_because)

    assert is_trusted("unsigned", "plain", "-h", "sha256", "-n", "A description")
    assert is_trusted("unsigned", "page hashes", "-h", "sha256", "-ph")
    assert is_trusted("unsigned", "long digest", "-h", "sha512")
    assert not is_trusted("unsigned", "weak", "-h", "sha1")
    assert is_trusted("weak", "dual", "-h", "sha256", "-nest")
    assert not is_trusted("unsigned", "stuffed", "-h", "sha256", "-addUnauthenticatedBlob")

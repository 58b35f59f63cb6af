"""Tests of bundles, and of files that only resemble an app, as the reader of archives sees them."""

import gzip
from email.message import EmailMessage

import pytest
from support.apk_fixture import MANIFEST, build_apk, build_dex, manifest, permission
from support.archives import tar_of, zip_of
from support.pe_fixture import build_pe

from unswayed.data.rows import Row
from unswayed.extractors.files import SampleFile
from unswayed.extractors.kinds import only_kind
from unswayed.extractors.reader import SampleReader

PLAIN = build_apk()
SMS = build_apk(manifest(permission("SEND_SMS")))
SEND_SMS = "permission::android.permission.SEND_SMS"
TAR = tar_of({"b.apk": SMS})
PROGRAM = build_pe([("a.dll", ["Sleep"])])


def read(name, content, kind="apk"):
    findings = SampleReader(only_kind(kind)).read(SampleFile(name, content))
    return [row for row in findings if isinstance(row, Row)]


def mail_with(app):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "a@example.org", "b@example.org", "Hi"
    message.add_attachment(app, "application", "octet-stream", filename="b.apk")
    return message.as_bytes()


@pytest.mark.parametrize(
    "member",
    [
        {"x.tar": TAR},
        {"renamed": TAR},
        {"x.gz": gzip.compress(SMS)},
        {"x.7z": b"7z\xbc\xaf\x27\x1c"},
        {"x.eml": mail_with(SMS)},
        {"x.zip": b"junk" + zip_of({"b.apk": SMS})},
        {"code.zip": build_dex() + zip_of({"b.apk": SMS})},
        {"tar.zip": zip_of({"x.tar": TAR})},
        {"prefix.zip": zip_of({"b.apk": b"junk" + SMS})},
    ],
    ids=lambda member: next(iter(member)),
)
def test_a_bundle_that_may_hold_an_unread_app_is_not_benign(member):
    (row,) = read("a.xapk", zip_of({"manifest.json": b"{}", "a.apk": PLAIN, **member}))
    assert row.features
    assert "unpack the bundle" in row.unreadable_unless_flagged


def test_a_bundle_may_have_zip_files_and_compressed_assets():
    assets = {"assets/words.gz": gzip.compress(b"words")}
    members = {"base.apk": build_apk(None, *assets.items()), "main.1.a.obb": zip_of(assets)}
    (row,) = read("a.xapk", zip_of({**members, "more.zip": zip_of({"b.apk": SMS})}))
    assert SEND_SMS in row.features
    assert row.unreadable_unless_flagged is None


def test_a_bundle_that_is_named_zip_is_also_an_archive():
    bundle = zip_of({"base.apk": PLAIN, "split_config.en.apk": SMS})
    assert [row.id for row in read("a.xapk", bundle)] == ["a.xapk"]
    assert {row.id: SEND_SMS in row.features for row in read("a.zip", bundle)} == {
        "a.zip": True,
        "a.zip!base.apk": False,
        "a.zip!split_config.en.apk": True,
    }


@pytest.mark.parametrize("prefix", [b"PK00", b"MZ\0\0", b"junk", build_dex()], ids=len)
def test_an_app_after_other_bytes_is_not_passed_over(prefix):
    (row,) = read("o.zip", zip_of({"a.apk": prefix + SMS}))
    assert row.id == "o.zip!a.apk"
    assert row.unreadable


@pytest.mark.parametrize("name", ["a.jar", "a.nupkg", "a"])
@pytest.mark.parametrize(
    "disguise",
    [
        {"info.json": b"{}", "x.apk": b"x"},
        {MANIFEST: b""},
        {"classes.dex": b""},
        {f"base/manifest/{MANIFEST}": b""},
    ],
    ids=lambda members: next(iter(members)),
)
def test_an_archive_that_resembles_an_app_does_not_hide_a_program(name, disguise):
    posing = zip_of({**disguise, "b.exe": PROGRAM})
    assert [row.id for row in read("o.zip", zip_of({name: posing}), "pe")] == [
        f"o.zip!{name}!b.exe"
    ]
    (cut_off,) = read("o.zip", zip_of({name: posing[:-30]}), "pe")
    assert "cut off" in cut_off.unreadable


@pytest.mark.parametrize("name", ["a.aab", "renamed"])
def test_a_play_bundle_is_unreadable_with_a_remedy(name):
    members = {f"base/manifest/{MANIFEST}": b"\n\0", "base/dex/classes.dex": build_dex()}
    bundle = zip_of({"BundleConfig.pb": b"", **members})
    for (row,) in read(name, bundle), read("o.zip", zip_of({name: bundle})):
        assert "bundletool build-apks" in row.unreadable


def test_a_bare_dex_file_is_called_that():
    (row,) = read("classes.dex", build_dex())
    assert "it is a DEX file" in row.unreadable

"""Tests that a tampered app gives all of its features or is unreadable, and of the limits."""

import io
import mmap
import random
import struct
import zipfile
import zlib

import numpy as np
import pytest
from support.apk_fixture import (
    MANIFEST,
    RESOURCE_IDS,
    TYPE_REFERENCE,
    Attribute,
    Element,
    binary_xml,
    build_apk,
    build_dex,
    build_dex_container,
    build_manifest,
    build_zip,
    chunk,
    manifest,
    manifest_chunks,
    permission,
    string_pool,
)

from unswayed.extractors.apk import ApkExtractor
from unswayed.extractors.base import UnreadableError

EXTRACTOR = ApkExtractor()
SEND_SMS = "android.permission.SEND_SMS"
NAME_ID = RESOURCE_IDS["name"]
ROOT = manifest(permission("SEND_SMS"))
CHUNKS = manifest_chunks(ROOT)
DEX = build_dex(methods=["java/lang/Runtime;->exec"], strings=["http://a.example"])
MEMBERS = [(MANIFEST, build_manifest(ROOT)), ("classes.dex", DEX)]
APP = build_zip(MEMBERS)
FEATURES = set(EXTRACTOR.extract(APP).features)
# The offsets of some fields in an entry of a zip's central directory.
FLAGS, METHOD, CHECKSUM, PACKED_SIZE, SIZE = 8, 10, 16, 20, 24


def features(data):
    extraction = EXTRACTOR.extract(data)
    assert extraction.unreadable_unless_flagged is None
    return set(extraction.features)


def patched(data, offset, layout, *values):
    result = bytearray(data)
    struct.pack_into(layout, result, offset, *values)
    return bytes(result)


def with_entry_field(data, name, field, layout, *values):
    return patched(data, data.rindex(name.encode()) - 46 + field, layout, *values)


def with_manifest(content):
    return build_zip([(MANIFEST, content), ("classes.dex", DEX)])


def with_attributes(*attributes):
    return build_manifest(manifest(Element("uses-permission", attributes)))


def with_odd_string_offsets():
    pool = CHUNKS[0]
    (count,) = struct.unpack_from("<I", pool, 8)
    offsets = np.frombuffer(pool, "<u4", count, 28) + 1
    return binary_xml([patched(pool, 28, f"<{count}I", *offsets), *CHUNKS[1:]])


def with_second_directory():
    """Return an archive whose last record names the real directory, after which a decoy follows.

    `zipfile` reads the decoy, and takes the difference in position for a prefix of the archive.
    """
    stored = build_zip(MEMBERS, zipfile.ZIP_STORED)
    directory = stored.index(b"PK\x01\x02")
    decoy = build_zip([(MANIFEST, build_manifest(manifest()))], zipfile.ZIP_STORED)
    decoy_directory = decoy.index(b"PK\x01\x02")
    entry = patched(decoy[decoy_directory:-22], 42, "<I", directory - decoy_directory)
    end = patched(stored[-22:], 12, "<I", len(entry))
    return stored[:-22] + decoy[:decoy_directory] + entry + end


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(patched(binary_xml(CHUNKS), 0, "<H", 0), id="another outer type"),
        pytest.param(binary_xml(CHUNKS) + b"junk", id="bytes after the end"),
        pytest.param(build_manifest(ROOT, attribute_size=24), id="wider attributes"),
        pytest.param(binary_xml([*CHUNKS[:4], chunk(0x777, bytes(8)), *CHUNKS[4:]]), id="junk"),
        pytest.param(binary_xml([*CHUNKS[:4], CHUNKS[5], CHUNKS[5], *CHUNKS[4:]]), id="end tags"),
        pytest.param(
            binary_xml([patched(CHUNKS[0], 8, "<I", 1 << 30), *CHUNKS[1:]]), id="string count"
        ),
        pytest.param(with_odd_string_offsets(), id="odd string offsets"),
        pytest.param(with_attributes(Attribute("x", SEND_SMS, NAME_ID)), id="only an ID"),
        pytest.param(with_attributes(Attribute("name", SEND_SMS, 77)), id="only a name"),
        pytest.param(with_attributes(Attribute("name", SEND_SMS, NAME_ID, raw="x")), id="typed"),
        pytest.param(with_attributes(Attribute("name", "x", NAME_ID, raw=SEND_SMS)), id="text"),
        pytest.param(
            with_attributes(Attribute("name", 1, NAME_ID, raw=SEND_SMS, value_type=TYPE_REFERENCE)),
            id="text of a reference",
        ),
        pytest.param(
            with_attributes(*(Attribute("name", v, NAME_ID) for v in ("x", SEND_SMS, "y"))),
            id="repeated attribute",
        ),
        pytest.param(build_manifest(manifest(permission("SEND_SMS\0x")), utf8=True), id="zero"),
    ],
)
def test_a_disguised_permission_is_still_found(content):
    assert features(with_manifest(content)) >= FEATURES


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(build_zip(MEMBERS[::-1], zipfile.ZIP_STORED), id="stored and reversed"),
        pytest.param(build_apk(None, *MEMBERS), id="decoys first"),
        pytest.param(
            build_zip(
                [*MEMBERS, (MANIFEST, build_manifest(manifest())), ("classes.dex", build_dex())]
            ),
            id="decoys last",
        ),
        pytest.param(with_entry_field(APP, MANIFEST, FLAGS, "<H", 1), id="encrypted manifest"),
        pytest.param(with_entry_field(APP, "classes.dex", FLAGS, "<H", 1), id="encrypted code"),
        pytest.param(patched(APP, len(APP) - 2, "<H", 4) + b"note", id="comment"),
        pytest.param(
            build_zip([*MEMBERS, (f"{MANIFEST}/a", "b"), ("classes.dex/", "")]), id="dirs"
        ),
    ],
)
def test_a_tampered_archive_gives_all_features(data):
    assert EXTRACTOR.recognizes(data)
    assert features(data) == FEATURES


def test_a_zip64_archive_is_read_only_if_its_records_agree(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    data = patched(build_zip(MEMBERS), -14, "<HHII", 0xFFFF, 0xFFFF, 0xFFFFFFFF, 0xFFFFFFFF)
    assert features(data) == FEATURES
    with pytest.raises(UnreadableError):
        EXTRACTOR.extract(patched(data, -34, "<Q", 0))


def test_the_second_directory_fools_zipfile():
    with zipfile.ZipFile(io.BytesIO(with_second_directory())) as archive:
        assert archive.namelist() == [MANIFEST]
        assert archive.read(MANIFEST) == build_manifest(manifest())


def with_dex(content):
    return build_zip([MEMBERS[0], ("classes.dex", content)])


def with_overlapping_dex_strings():
    dex = build_dex(strings=["A" * 1000, *map(str, range(100))])
    count, table = struct.unpack_from("<II", dex, 56)
    start = dex.index(b"AAAA")
    return patched(dex, table, f"<{count}I", *range(start, start + count))


def with_overlapping_manifest_strings():
    names = ["A" * 1000, *map(str, range(100))]
    pool, *rest = manifest_chunks(manifest(*map(permission, names)), utf8=True)
    count, start = struct.unpack_from("<I8xI", pool, 8)
    first = pool.index(b"AAAA") - start
    return binary_xml([patched(pool, 28, f"<{count}I", *range(first, first + count)), *rest])


STORED = build_zip(MEMBERS, zipfile.ZIP_STORED)
CONTAINER = build_dex_container({}, {"strings": ["a"]})
UNREADABLE = {
    "not the one that its last record names": with_second_directory(),
    "damaged or cut off": APP[:-30],
    "unusual compression method": with_entry_field(APP, MANIFEST, METHOD, "<H", 0x4242),
    "shorter than the zip directory says": with_entry_field(
        STORED, "classes.dex", CHECKSUM, "<II", zlib.crc32(b""), 0
    ),
    "zip entries overlap": with_entry_field(APP, "classes.dex", PACKED_SIZE, "<I", len(APP)),
    "Bad CRC": STORED.replace(b"a.example", b"b.example"),
    "marked as encrypted": with_entry_field(
        STORED.replace(b"dex\n", b"????"), "classes.dex", FLAGS, "<H", 1
    ),
    "one string pool": with_manifest(binary_xml([string_pool(["x"] * 20), *CHUNKS])),
    "is cut off": with_manifest(binary_xml(CHUNKS)[:-30]),
    "impossible size": with_manifest(binary_xml([*CHUNKS[:3], bytes(8), *CHUNKS[3:]])),
    "not <manifest>": with_manifest(build_manifest(Element("layout"))),
    "not valid binary XML": with_manifest(
        build_manifest(ROOT, utf8=True).replace(b"SEND", b"\xc1\x93ND")
    ),
    "its strings overlap": with_manifest(with_overlapping_manifest_strings()),
    "is not a bundle": build_zip(MEMBERS[1:]),
    "not a DEX file": with_dex(b"packed" * 30),
    r"version \(042\)": with_dex(build_dex(version=42)),
    "header is damaged": with_dex(DEX[:-1]),
    "tables are damaged": with_dex(patched(DEX, 92, "<I", len(DEX))),
    "larger than the file": with_dex(patched(DEX, 88, "<I", 0xFFFFFFFF)),
    "tables overlap": with_dex(with_overlapping_dex_strings()),
    "second DEX file follows": with_dex(patched(CONTAINER, 112, "<I", 1)),
    "'base.apk!classes.dex' cannot be read": build_zip(
        [("info.json", "{}"), ("base.apk", with_dex(b""))]
    ),
    "'split_a.apk' cannot be read: it has no binary": build_zip(
        [("base.apk", APP), ("split_a.apk", build_zip(MEMBERS[1:]))]
    ),
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_a_fault_in_what_android_installs_makes_the_app_unreadable(reason):
    assert EXTRACTOR.recognizes(UNREADABLE[reason])
    with pytest.raises(UnreadableError, match=reason):
        EXTRACTOR.extract(UNREADABLE[reason])


def nested(data, depth):
    return nested(build_zip([("a.zip", data)]), depth - 1) if depth else data


@pytest.mark.parametrize(
    "member",
    [
        ("assets/encrypted.dex", b"\x93" * 200),
        ("assets/cut", DEX[:150]),
        ("assets/cut.jar", build_zip([("classes.dex", DEX)])[:-9]),
        ("assets/deep.zip", nested(DEX, 4)),
    ],
    ids=lambda member: member[0],
)
def test_a_fault_in_an_asset_keeps_the_features_but_rules_out_benign(member):
    extraction = EXTRACTOR.extract(build_zip([member, *MEMBERS]))
    assert set(extraction.features) == FEATURES
    assert f"its member '{member[0]}" in extraction.unreadable_unless_flagged


@pytest.mark.parametrize(
    "limit",
    ["MAX_APP_UNPACKED_BYTES", "MAX_APP_MEMBERS", "MAX_DEX_BYTES", "MAX_MANIFEST_BYTES"],
)
def test_an_app_past_a_limit_is_unreadable(limit, monkeypatch):
    monkeypatch.setattr(f"unswayed.extractors.apk_parser.app.{limit}", 1)
    with pytest.raises(UnreadableError, match="the limit"):
        EXTRACTOR.extract(APP)


def test_a_member_that_claims_to_be_huge_is_not_unpacked():
    with pytest.raises(UnreadableError, match="unpacks to over 128 MiB"):
        EXTRACTOR.extract(with_entry_field(APP, "classes.dex", SIZE, "<I", 200 << 20))


def test_no_change_to_the_archive_loses_a_feature_in_silence():
    rng = random.Random(0)
    outcomes = set()
    for _ in range(3000):
        data = bytearray(APP)
        position = rng.randrange(len(data))
        data[position] = rng.choice([0, 1, 0xFF, rng.randrange(256)])
        try:
            extraction = EXTRACTOR.extract(bytes(data))
        except UnreadableError:
            outcomes.add("unreadable")
        else:
            assert extraction.unreadable_unless_flagged or set(extraction.features) == FEATURES
            outcomes.add("read")
    assert outcomes == {"read", "unreadable"}


def test_a_mapped_file_is_read_like_its_bytes():
    with mmap.mmap(-1, len(APP)) as data:
        data.write(APP)
        assert EXTRACTOR.recognizes(data)
        assert features(data) == FEATURES

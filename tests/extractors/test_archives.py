"""Tests that every sample in an archive gets a row, and that all the rest is accounted for."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import struct
import tarfile
import tracemalloc
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.apk_fixture import build_apk
from support.archives import tar_of, zip_of
from support.pe_fixture import build_pe
from xopen import xopen

from unswayed.data.rows import Row
from unswayed.extractors import files, unpacking
from unswayed.extractors.files import SampleFile
from unswayed.extractors.kinds import only_kind
from unswayed.extractors.reader import Mark, SampleReader

PROGRAM = build_pe([("a.dll", ["Sleep"])])
OTHER = build_pe([("a.dll", ["Beep"])])
MEMBERS = {"dir/a.exe": PROGRAM, "readme.txt": b"hello", "renamed": OTHER}
COMPOUND_MAGIC = bytes.fromhex("d0cf11e0a1b11ae1")


def findings(name, content):
    return list(SampleReader().read(SampleFile(name, content)))


def read(name, content):
    """Return each row's id, with its features or the reason why it is unreadable."""
    rows = [row for row in findings(name, content) if isinstance(row, Row)]
    return [(row.id, row.unreadable or row.features) for row in rows]


def zstd(content):
    stream = io.BytesIO()
    with xopen(stream, "wb", format="zst", threads=0) as packed:
        packed.write(content)
    return stream.getvalue()


def in_two_streams(compress, content):
    return compress(content[:512]) + bytes(4) + compress(content[512:])


def with_directory_field(archive, offset, layout, value):
    """Change a field in the last entry of a zip's central directory."""
    edited = bytearray(archive)
    struct.pack_into(layout, edited, archive.rindex(b"PK\x01\x02") + offset, value)
    return bytes(edited)


def compound_file(root_class):
    header = struct.pack("<8s22xH16xI", COMPOUND_MAGIC, 9, 0).ljust(512, b"\0")
    return header + struct.pack("<66xB13xI", 5, root_class).ljust(512, b"\0")


ARCHIVES = {
    "x.zip": zip_of(MEMBERS),
    "x.whl": zip_of(MEMBERS, zipfile.ZIP_STORED),
    "bzip2.zip": zip_of(MEMBERS, zipfile.ZIP_BZIP2),
    "lzma.zip": zip_of(MEMBERS, zipfile.ZIP_LZMA),
    "prefixed.ZIP": b"#!/bin/sh\n" + zip_of(MEMBERS),
    "zip-named.exe": zip_of(MEMBERS),
    "zip-named.xlsx": zip_of(MEMBERS),
    "x.tar": tar_of(MEMBERS),
    "tar-without-suffix": tar_of(MEMBERS, tarfile.GNU_FORMAT),
    "x.tar.gz": gzip.compress(tar_of(MEMBERS)),
    "x.tgz": gzip.compress(tar_of(MEMBERS)),
    "x.tar.bz2": bz2.compress(tar_of(MEMBERS)),
    "x.tar.xz": lzma.compress(tar_of(MEMBERS)),
    "x.tar.lzma": lzma.compress(tar_of(MEMBERS), lzma.FORMAT_ALONE),
    "padded.tar.xz": in_two_streams(lzma.compress, tar_of(MEMBERS)),
    "padded.tar.bz2": in_two_streams(bz2.compress, tar_of(MEMBERS)),
    "padded.tar.gz": in_two_streams(gzip.compress, tar_of(MEMBERS)),
    "zeros-first.tgz": gzip.compress(bytes(512) + tar_of(MEMBERS)),
    "x.pyz": b"#!/usr/bin/env python\n" + zip_of(MEMBERS),
    "._x.zip": b"\0\x05\x16\x07" + zip_of(MEMBERS),
    "x.tar.zst": zstd(tar_of(MEMBERS)),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_each_program_gets_a_row_and_the_rest_is_counted(name):
    assert read(name, ARCHIVES[name]) == [
        (f"{name}!dir/a.exe", ["a.dll:Sleep"]),
        (f"{name}!renamed", ["a.dll:Beep"]),
    ]
    found = findings(name, ARCHIVES[name])
    assert found[0].sha256 == hashlib.sha256(PROGRAM).hexdigest()
    assert found.count(Mark.PASSED_OVER) == (0 if name.endswith(".xlsx") else 1)


@pytest.mark.parametrize("name", ["x.zip", "x.tar", "x.tar.gz"])
def test_a_mapped_archive_reads_like_a_copied_one(name, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_COPIED_BYTES", 0)
    (tmp_path / name).write_bytes(ARCHIVES[name])
    assert findings(name, tmp_path / name) == findings(name, ARCHIVES[name])


PACKERS = {
    "zip": lambda name, content: zip_of({"x.txt": b"x", name: content}),
    "tar": lambda name, content: tar_of({name: content, "x.txt": b"x"}),
    "gzip": lambda _, content: gzip.compress(content),
}


@settings(max_examples=60)
@given(st.lists(st.sampled_from(sorted(PACKERS)), max_size=unpacking.MAX_DEPTH))
def test_no_nesting_within_the_limit_hides_a_program(layers):
    content = PROGRAM
    for layer in layers:
        content = PACKERS[layer]("inner", content)
    [(row_id, features)] = read("outer", content)
    assert (row_id.count("!"), features) == (len(layers), ["a.dll:Sleep"])


def test_a_compressed_file_has_the_name_that_unpacking_would_give_it():
    assert read("dir/a.exe.gz", gzip.compress(PROGRAM)) == [("dir/a.exe.gz!a.exe", ["a.dll:Sleep"])]


@pytest.mark.parametrize("name", ["x.zip", "x.tar", "x.tar.gz", "x.tar.xz"])
def test_a_truncated_archive_never_loses_a_program_silently(name):
    whole = ARCHIVES[name]
    # A tar file that is cut between two members is a valid and shorter one.
    for size in range(1, len(whole), 37):
        rows = read(name, whole[:size])
        n_read = sum(isinstance(result, list) for _, result in rows)
        assert n_read == 2 or n_read < len(rows) or (name == "x.tar" and size % 512 == 0)
        assert not any("the parser failed" in result for _, result in rows)


def test_a_program_with_an_appended_archive_keeps_its_own_row():
    both = PROGRAM + zip_of({"b.exe": OTHER})
    assert read("setup.exe", both) == [("setup.exe", ["a.dll:Sleep"])]
    # With this name, the recipient would open it as an archive.
    assert read("x.zip", both) == [("x.zip", ["a.dll:Sleep"]), ("x.zip!b.exe", ["a.dll:Beep"])]
    assert read("x.zip", PROGRAM) == [("x.zip", ["a.dll:Sleep"])]


def test_an_archive_cannot_hide_a_program_by_posing_as_an_app():
    app = build_apk(None, ("assets/a.exe", PROGRAM))
    archive = SampleFile("x", zip_of({"real.apk": app, "posing": app}))
    rows = [row for row in SampleReader(only_kind("pe")).read(archive) if isinstance(row, Row)]
    assert [row.id for row in rows] == ["x!posing!assets/a.exe"]


def test_a_workbook_or_a_compressed_table_counts_as_one_file():
    stream = io.BytesIO()
    openpyxl.Workbook().save(stream)
    one_file = [Mark.PASSED_OVER, Mark.END_OF_FILE]
    assert findings("a.xlsx", stream.getvalue()) == one_file
    assert findings("a.csv.gz", gzip.compress(b"0,1\n" * 100_000)) == one_file


def test_entries_with_one_name_and_data_in_a_folders_entry_are_all_read():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive, pytest.warns(UserWarning, match="Duplicate"):  # noqa: PT031
        for name, content in ("a", PROGRAM), ("a", OTHER), ("empty/", b""), ("full/", PROGRAM):
            archive.writestr(zipfile.ZipInfo(name), content)
    assert [row_id for row_id, _ in read("x", stream.getvalue())] == ["x!a", "x!a", "x!full/"]


def test_a_tar_is_read_past_its_end_marker():
    joined = tar_of({"a": PROGRAM}) + tar_of({"b": OTHER})
    assert [row_id for row_id, _ in read("x", joined)] == ["x!a", "x!b"]


def test_the_attribute_files_of_macos_are_not_damaged_programs():
    archive = zip_of({"a.exe": PROGRAM, "__MACOSX/._a.exe": b"\0\x05\x16\x07\0\x02" + bytes(99)})
    assert read("x.zip", archive) == [("x.zip!a.exe", ["a.dll:Sleep"])]


def test_a_link_is_judged_by_its_content_alone():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in ("a.dll", b"b.dll"), ("c.dll", PROGRAM):
            link = zipfile.ZipInfo(name)
            link.external_attr = 0o120777 << 16
            archive.writestr(link, content)
    assert read("x", stream.getvalue()) == [("x!c.dll (link)", ["a.dll:Sleep"])]


def test_a_name_that_is_not_text_or_is_very_long_gives_a_printable_id():
    [(odd, _), (long, _)] = read("x", tar_of({"a\udcff": PROGRAM, "b" * 9000 + ".exe": PROGRAM}))
    assert odd == r"x!a\udcff"
    assert (len(long), long[-5:]) == (1005, "b.exe")


ONE = zip_of({"a.exe": PROGRAM}, zipfile.ZIP_STORED)
TWO_TAR = tar_of({"a.txt": b"x", "b.exe": PROGRAM})
ISO_LIKE_MAIL = b"From: a@example.org\nSubject: a\n\n".ljust(32769) + b"CD001"
UNREADABLE = {
    "encrypted": ("x", with_directory_field(ONE, 8, "<H", 1), "x!a.exe", "it is encrypted"),
    "method": ("x", with_directory_field(ONE, 10, "<H", 9), "x!a.exe", "(deflate64)"),
    "checksum": ("x", with_directory_field(ONE, 16, "<I", 1), "x!a.exe", "Bad CRC"),
    "false size": ("x", with_directory_field(ONE, 24, "<I", 0), "x!a.exe", "size that it declares"),
    "overlap": ("x", with_directory_field(zip_of(MEMBERS), 42, "<I", 0), "x", "overlap"),
    "concatenated": ("x", ONE + zip_of({"a.txt": b"x"}), "x", "does not list"),
    "not a zip": ("x.zip", b"hello", "x.zip", "damaged"),
    "damaged member": ("x", zip_of({"a.exe": b"text"}), "x!a.exe", "MZ"),
    "empty member": ("x", zip_of({"a.exe": b""}), "x!a.exe", "empty"),
    "tar header": ("x", TWO_TAR[:1024] + b"?" + TWO_TAR[1025:], "x", "bad checksum"),
    "long tar header": ("x", tar_of({"a" * (2 << 20): PROGRAM}), "x", "too large"),
    "zip named like an app": ("x.apk", zip_of({"a.txt": b"x"}), "x.apk", "named like Android apps"),
    "data after xz": (
        "x.tar.xz",
        lzma.compress(bytes(512)) + b"more data" * 9,
        "x.tar.xz",
        "damaged",
    ),
    "first part": ("x.z01", b"PK\x07\x08" + ONE[:500], "x.z01", "split archive"),
    "last part": ("x.zip", ONE[500:-18] + b"\1" + ONE[-17:], "x.zip", "split archive"),
    "iso like mail": ("x", zip_of({"a.iso": ISO_LIKE_MAIL}), "x!a.iso", "disk image"),
    "rows": ("x", b'{"features": []}', "x", "application/x-ndjson"),
    "unknown": ("x", b"hello", "x", "Windows programs, Android apps or mail messages"),
    "7z": ("x", b"7z\xbc\xaf\x27\x1c" + bytes(50), "x", "7z"),
    "rar": ("x", zip_of({"in": b"Rar!\x1a\x07\x01\0"}), "x!in", "RAR"),
    "msi by name": ("x.MSI", compound_file(0), "x.MSI", "MSI"),
    "msi by class": ("x", compound_file(0xC1084), "x", "MSI"),
    "damaged msi": ("x", COMPOUND_MAGIC + bytes(600), "x", "MSI"),
    "iso": ("x.iso", bytes(40_000), "x.iso", "disk image"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_was_not_looked_at_is_unreadable(case):
    name, content, expected_id, words = UNREADABLE[case]
    *_, (row_id, reason) = read(name, content)
    assert row_id == expected_id
    assert words in reason


def test_an_old_office_document_is_passed_over():
    assert findings("a.doc", compound_file(0x20906)) == [Mark.PASSED_OVER, Mark.END_OF_FILE]


def test_nesting_past_the_limit_is_unreadable():
    content = PROGRAM
    for _ in range(unpacking.MAX_DEPTH + 1):
        content = zip_of({"in": content})
    assert read("x", content) == [
        ("x" + "!in" * unpacking.MAX_DEPTH, "its members lie in over 8 containers, the limit")
    ]


@pytest.mark.parametrize("pack", [zip_of, tar_of])
def test_all_levels_share_the_limit_on_members(pack, monkeypatch):
    monkeypatch.setattr(unpacking, "MIN_MEMBER_LIMIT", 50)
    inner = pack({str(number): b"x" for number in range(30)})
    archive = zip_of({"a.exe": PROGRAM, "1": inner, "2": inner, "b.exe": PROGRAM})
    assert read("x", archive) == [
        ("x!a.exe", ["a.dll:Sleep"]),
        ("x", "it has over 50 members, the limit"),
    ]


PADDED = PROGRAM + bytes(8 << 20)
BOMBS = {
    "zip": lambda: zip_of({"a": PADDED}),
    "bzip2 in zip": lambda: zip_of({"a": PADDED}, zipfile.ZIP_BZIP2),
    "gzip": lambda: gzip.compress(PADDED),
    "tar that skips": lambda: gzip.compress(tar_of({"a.txt": bytes(8 << 20), "b.exe": PROGRAM})),
    "many small": lambda: zip_of(dict.fromkeys("abcdef", gzip.compress(b"MZ" + bytes(300_000)))),
}


@pytest.mark.parametrize("case", BOMBS)
def test_a_bomb_is_stopped_at_the_limit(case, monkeypatch):
    monkeypatch.setattr(unpacking, "MIN_UNPACKED_LIMIT", 1 << 20)
    bomb = BOMBS[case]()
    read("warm-up", bomb)
    tracemalloc.start()
    *_, last = read("x", bomb)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert last == ("x", "it unpacks to over 1 MiB, the limit for its size")
    assert peak < 7 << 20


def test_a_member_past_its_own_limit_does_not_hide_the_next(monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_MEMBER_BYTES", 1 << 20)
    assert read("x", zip_of({"a": PADDED, "b": OTHER})) == [
        ("x!a", "it unpacks to over 1 MiB, the limit for a member"),
        ("x!b", ["a.dll:Beep"]),
    ]


def test_a_large_member_of_no_interest_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(unpacking, "MIN_UNPACKED_LIMIT", 1 << 20)
    archive = zip_of({"video": bytes(8 << 20), "a": PROGRAM})
    assert read("x", archive) == [("x!a", ["a.dll:Sleep"])]


def test_nothing_is_written_to_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert len(read("x", zip_of({"../a.exe": PROGRAM, "b": tar_of({"/c.exe": PROGRAM})}))) == 2
    assert not os.listdir()  # noqa: PTH208
    assert not (tmp_path.parent / "a.exe").exists()

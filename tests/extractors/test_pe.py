"""Tests that the imports of a PE file are read in full, or that it is reported as unreadable."""

import os
import random
import struct
from pathlib import Path

import lief
import pefile
import pip
import pytest
from support.pe_fixture import OPTIONAL_HEADER, SECTION_OFFSET, build_pe, patched

from unswayed.extractors.base import UnreadableError
from unswayed.extractors.files import extract_file, find_samples
from unswayed.extractors.pe import PeExtractor
from unswayed.extractors.pe_parser.imports import read_imports

IMPORTS = [("KERNEL32.dll", ["Sleep", "CreateFileW"]), ("WS2_32.dll", [23, 9999])]
DELAYED = [("user32.dll", ["MessageBoxA", 17])]
NAMES = [
    "kernel32.dll:CreateFileW",
    "kernel32.dll:Sleep",
    "user32.dll:#17",
    "user32.dll:MessageBoxA",
    "ws2_32.dll:#9999",
    "ws2_32.dll:socket",
]
SECTION_HEADER = OPTIONAL_HEADER + 240
DIRECTORIES = SECTION_HEADER - 128  # Each of the 16 entries is an address and a size.
# pip ships some real, harmless Windows programs.
LAUNCHERS = sorted(Path(pip.__file__).parent.rglob("*.exe"))


def read_program(path):
    return extract_file(path, [PeExtractor()])


@pytest.mark.parametrize(
    "layout", [{"bits": 64}, {"bits": 32}, {"lookup": False}, {"bits": 32, "old_delay": True}]
)
def test_names_ordinals_and_delay_imports(layout):
    assert read_imports(build_pe(IMPORTS, DELAYED, **layout)).names == NAMES


@pytest.mark.parametrize("path", LAUNCHERS, ids=lambda path: path.name)
def test_real_programs_read_as_with_lief_and_pefile(path):
    binary = lief.PE.parse(path)
    by_lief = {f"{d.name.lower()}:{e.name}" for d in binary.imports for e in d.entries}
    by_pefile = {
        f"{d.dll.decode().lower()}:{e.name.decode()}"
        for d in pefile.PE(data=path.read_bytes()).DIRECTORY_ENTRY_IMPORT
        for e in d.imports
    }
    assert set(read_program(path).features) == by_lief == by_pefile


@pytest.mark.parametrize(
    ("padding", "count"),
    [
        ([("a.dll", [f"F{i}" for i in range(70_000)])], 70_000),
        ([("a.dll", ["F"] * 70_000)], 1),
        ([("a.dll", ["F" * 9000] * 20_000)], 1),
        ([(f"{i}.dll", ["F"]) for i in range(5000)], 5000),
        ([("a.dll", [f"F{i}" for i in range(3000)])] * 300, 3000),
        ([("a", ["x" * 10_000, "é", b"\xff\x01", "a b", "", 0]), ("", ["F"]), ("b.dll", [])], 7),
    ],
    ids=["many names", "one name", "one long name", "many DLLs", "one DLL", "odd names"],
)
def test_no_padding_hides_an_import(padding, count):
    for image in build_pe(padding + IMPORTS, DELAYED), build_pe(IMPORTS, padding + DELAYED):
        names = read_imports(image).names
        assert set(names) >= set(NAMES)
        assert len(names) == len(NAMES) + count


@pytest.mark.parametrize("size", [0, 20])
def test_the_size_that_a_directory_claims_hides_nothing(size):
    image = patched(build_pe(IMPORTS, DELAYED), DIRECTORIES + 12, size)
    assert read_imports(patched(image, DIRECTORIES + 108, size)).names == NAMES


def test_a_decoy_lookup_table_hides_nothing():
    image = build_pe(IMPORTS, DELAYED)
    (lookup,) = struct.unpack_from("<I", image, SECTION_OFFSET)
    ended_early = patched(image, lookup - 0x1000 + SECTION_OFFSET + 8, 0)
    in_the_headers = patched(image, SECTION_OFFSET, 0x1F0)
    assert read_imports(ended_early).names == read_imports(in_the_headers).names == NAMES


def test_a_dlls_name_cannot_imitate_another_kind_of_feature():
    image = build_pe([("@signer=Contoso", ["F"]), ("a:b", ["@G"])])
    assert read_imports(image).names == ["%40signer=contoso:F", "a%3Ab:@G"]


def test_a_truncated_file_is_read_in_full_or_not_at_all():
    image = build_pe(IMPORTS, DELAYED)
    outcomes = set()
    for size in range(len(image)):
        try:
            outcomes.add(tuple(read_imports(image[:size]).names))
        except UnreadableError:
            outcomes.add(None)
    assert outcomes == {None, tuple(NAMES)}


@pytest.mark.parametrize(
    ("offset", "value", "reason"),
    [
        (SECTION_OFFSET, 0x7000_0000, "outside the stored"),
        (SECTION_OFFSET + 12, 0, "neither complete"),
        (SECTION_OFFSET + 16, 0, "neither complete"),
        (SECTION_OFFSET + 60 + 16, 0, "neither complete"),
        (DIRECTORIES + 8, 0x7000_0000, "outside the stored"),
        (0x40, 0, "headers"),
        (OPTIONAL_HEADER, 0x10B, "32- or 64-bit"),
        (OPTIONAL_HEADER, 0x999, "32- or 64-bit"),
        (SECTION_HEADER + 12, 0x8000, "outside the stored"),
        (SECTION_HEADER + 16, 0, "outside the stored"),
    ],
)
def test_a_broken_table_is_unreadable(offset, value, reason):
    with pytest.raises(UnreadableError, match=reason):
        read_imports(patched(build_pe(IMPORTS, DELAYED), offset, value))


def test_overlapping_sections_are_unreadable():
    image = bytearray(patched(build_pe(IMPORTS), 0x46, 2, "<H"))
    image[SECTION_HEADER + 40 : SECTION_HEADER + 80] = image[SECTION_HEADER : SECTION_HEADER + 40]
    with pytest.raises(UnreadableError, match="overlap"):
        read_imports(bytes(image))


def test_overlapping_names_that_would_take_too_much_work_are_refused():
    image = bytearray(build_pe([("a.dll", ["x" * 200_000] * 2000)]))
    (table,) = struct.unpack_from("<I", image, SECTION_OFFSET)
    start = table - 0x1000 + SECTION_OFFSET
    (name,) = struct.unpack_from("<Q", image, start)
    struct.pack_into("<2000Q", image, start, *range(name, name + 2000))
    with pytest.raises(UnreadableError, match="too much"):
        read_imports(bytes(image))


def test_random_damage_gives_names_or_a_reason():
    rng = random.Random(0)
    image = build_pe(IMPORTS, DELAYED)
    outcomes = set()
    for _ in range(1500):
        try:
            read_imports(patched(image, rng.randrange(len(image)), rng.randrange(256), "B"))
            outcomes.add("names")
        except UnreadableError:
            outcomes.add("reason")
    assert outcomes == {"names", "reason"}


@pytest.mark.parametrize(("dotnet", "word"), [(True, ".NET"), (False, "packed")])
def test_few_imports_get_a_note(tmp_path, dotnet, word):
    path = tmp_path / "a.exe"
    path.write_bytes(build_pe([("mscoree.dll", ["_CorExeMain"])], dotnet=dotnet))
    assert word in read_program(path).note
    assert read_program(LAUNCHERS[0]).note is None


def test_folders_are_searched_by_content_and_by_name(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/renamed.csv").write_bytes(build_pe(IMPORTS))
    (tmp_path / "empty.exe").touch()
    (tmp_path / "readme.txt").write_text("hello")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.dll")
    rows = [read_program(path) for path in find_samples(tmp_path)]
    assert [(Path(row.id).name, row.unreadable) for row in rows] == [
        ("empty.exe", "the file is empty"),
        ("pipe.dll", "it is not a regular file"),
        ("renamed.csv", None),
    ]

"""Tests that unusual layouts of import tables are read, and that none of them hides an import."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pe_fixture import OPTIONAL_HEADER, SECTION_OFFSET, SECTION_RVA, build_pe, patched

from unswayed.extractors.base import UnreadableError
from unswayed.extractors.pe_parser.imports import read_imports

IMPORTS = [("k.dll", ["Sleep", "ExitProcess"]), ("u.dll", ["MessageBoxA"])]
FILE_ALIGNMENT = OPTIONAL_HEADER + 36
NOT_AN_ADDRESS = 0x401234


class Program:
    """A fixture whose descriptors can be changed, and are written again at the end of its section.

    Each descriptor is a list of its lookup table, time stamp, forwarder, name and address table.
    """

    def __init__(self, imports, bits=32):
        self.image = bytearray(build_pe(imports, bits=bits))
        self.thunk = struct.Struct("<I" if bits == 32 else "<Q")
        self.section_header = OPTIONAL_HEADER + (224 if bits == 32 else 240)
        table = self.image[SECTION_OFFSET:][: 20 * len(imports)]
        self.descriptors = list(map(list, struct.iter_unpack("<5I", table)))
        self.terminator = bytes(20)

    def thunks(self, address):
        rest = self.image[address - SECTION_RVA + SECTION_OFFSET :]
        values = [value for (value,) in self.thunk.iter_unpack(rest)]
        return values[: values.index(0)]

    def store(self, data):
        self.image += data + bytes(-len(data) % 8)
        return len(self.image) - len(data) - -len(data) % 8 - SECTION_OFFSET + SECTION_RVA

    def store_thunks(self, values):
        return self.store(b"".join(map(self.thunk.pack, [*values, 0])))

    def build(self):
        table = b"".join(struct.pack("<5I", *fields) for fields in self.descriptors)
        table += self.terminator
        image = bytes(self.image + bytes(-(len(self.image) + len(table)) % 0x200) + table)
        size = len(image) - SECTION_OFFSET
        image = patched(image, self.section_header - 120, SECTION_RVA + size - len(table))
        image = patched(image, self.section_header + 8, size + 0x1000)
        return patched(image, self.section_header + 16, size)


def unterminated_address_table(program, index):
    fields = program.descriptors[index]
    fields[4] = program.store_thunks([*program.thunks(fields[0]), NOT_AN_ADDRESS])


def no_address_table(program, index):
    program.descriptors[index][4] = 0


def terminator_in_zero_fill(program, _):
    program.terminator = b""


def terminator_with_time_stamp(program, _):
    program.terminator = struct.pack("<5I", 0, 0x12345678, 0xFFFF_FFFF, 0, 0) + b"KERNEL32.dll" * 3


LAYOUTS = [
    unterminated_address_table,
    no_address_table,
    terminator_in_zero_fill,
    terminator_with_time_stamp,
]


def names_of(imports):
    return sorted({f"{dll}:{function}" for dll, functions in imports for function in functions})


def test_the_four_example_files_are_read(shared):
    paths = list((shared.parent / "cases/programs").iterdir())
    expected = ["kernel32.dll:ExitProcess", "kernel32.dll:Sleep", "user32.dll:MessageBoxA"]
    assert [read_imports(path.read_bytes()).names for path in paths] == [expected] * 4


IMPORT_LISTS = st.lists(
    st.tuples(
        st.sampled_from(["a.dll", "b.dll", "k.dll"]),
        st.lists(st.text("ABC", min_size=1, max_size=40), min_size=1, max_size=20),
    ),
    max_size=4,
)


@given(
    before=IMPORT_LISTS,
    after=IMPORT_LISTS,
    layouts=st.lists(st.tuples(st.sampled_from(LAYOUTS), st.integers(0, 9)), max_size=6),
    bits=st.sampled_from([32, 64]),
)
def test_adding_imports_in_any_mix_of_layouts_removes_no_feature(before, after, layouts, bits):
    imports = before + IMPORTS + after
    program = Program(imports, bits)
    for layout, index in layouts:
        layout(program, index % len(imports))
    assert read_imports(program.build()).names == names_of(imports)


@pytest.mark.parametrize("bits", [32, 64])
def test_an_import_after_a_stray_entry_of_the_address_table_is_read(bits):
    program = Program(IMPORTS, bits)
    sleep, exit_process = program.thunks(program.descriptors[0][0])
    program.descriptors[0][0] = program.store_thunks([sleep])
    program.descriptors[0][4] = program.store_thunks([sleep, NOT_AN_ADDRESS, exit_process])
    assert read_imports(program.build()).names == names_of(IMPORTS)


def test_a_stray_entry_that_a_loader_could_follow_is_unreadable():
    program = Program(IMPORTS, 64)
    sleep, exit_process = program.thunks(program.descriptors[0][0])
    program.descriptors[0][0] = program.store_thunks([sleep])
    in_zero_fill = SECTION_RVA + 0x1000
    for entry in 1 << 40 | exit_process, in_zero_fill:
        program.descriptors[0][4] = program.store_thunks([sleep, entry])
        with pytest.raises(UnreadableError, match="outside the stored"):
            read_imports(program.build())


def test_a_stray_entry_is_unreadable_without_a_lookup_table():
    program = Program(IMPORTS)
    unterminated_address_table(program, 0)
    program.descriptors[0][0] = 0
    with pytest.raises(UnreadableError, match="outside the stored"):
        read_imports(program.build())


def test_imports_after_a_terminator_with_a_time_stamp_are_read():
    program = Program(IMPORTS)
    program.descriptors.insert(1, [0, 1, 0, 0, 0])
    assert read_imports(program.build()).names == names_of(IMPORTS)


def test_nothing_may_start_in_the_zero_fill():
    program = Program(IMPORTS)
    in_zero_fill = SECTION_RVA + 0x1000
    images = [patched(program.build(), program.section_header - 120, in_zero_fill)]
    for field in 0, 3:
        program = Program(IMPORTS)
        program.descriptors[0][field] = in_zero_fill
        images.append(program.build())
    for image in images:
        with pytest.raises(UnreadableError, match="outside the stored"):
            read_imports(image)


def test_bytes_that_a_loader_might_take_from_the_file_are_not_read_as_zeros():
    program = Program(IMPORTS)
    terminator_in_zero_fill(program, 0)
    image = program.build()
    # With this alignment, Windows would map the bytes that follow the section's data.
    coarsely_aligned = patched(image, FILE_ALIGNMENT, 0x1000) + b"\1" * 0x1000
    cut_off = image[:-20]
    for unreadable in coarsely_aligned, cut_off:
        with pytest.raises(UnreadableError):
            read_imports(unreadable)

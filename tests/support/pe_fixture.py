"""Building tiny PE files that hold import tables and no code, so they are harmless."""

import struct

SECTION_RVA = 0x1000
SECTION_OFFSET = 0x200
OPTIONAL_HEADER = 0x58
IMAGE_BASE = 0x400000


def build_pe(imports=(), delayed=(), *, bits=64, lookup=True, old_delay=False, dotnet=False):
    """Return a PE file's bytes. `imports` and `delayed` are (dll, [name or ordinal, ...]) pairs.

    Its one section starts with the import descriptors (20 bytes each), followed by the delay
    descriptors (32 bytes each). Equal names and equal lists are stored once. Without `lookup`, the
    names are only in the address tables. With `old_delay`, delay imports use absolute addresses.
    """
    imports = list(imports)
    delayed = list(delayed)
    delay_start = 20 * (len(imports) + 1)
    body = bytearray(delay_start + 32 * (len(delayed) + 1))
    stored = {}

    def store(data, key=None):
        """Append data to the section, and return its address. A new key makes a new copy."""
        if (data, key) not in stored:
            body.extend(bytes(-len(body) % 8))
            stored[data, key] = SECTION_RVA + len(body)
            body.extend(data)
        return stored[data, key]

    def text(name):
        return (name if isinstance(name, bytes) else name.encode()) + b"\0"

    def thunks(functions, base=0):
        values = [
            1 << (bits - 1) | f if isinstance(f, int) else base + store(b"\0\0" + text(f))
            for f in functions
        ]
        return struct.pack(f"<{len(values) + 1}{'Q' if bits == 64 else 'I'}", *values, 0)

    for i, (dll, functions) in enumerate(imports):
        table = thunks(functions)
        fields = store(table) if lookup else 0, 0, 0, store(text(dll)), store(table, "addresses")
        struct.pack_into("<5I", body, 20 * i, *fields)
    for i, (dll, functions) in enumerate(delayed):
        base = IMAGE_BASE if old_delay else 0
        table = thunks(functions, base)
        addresses = store(text(dll)), store(bytes(8)), store(table, "addresses"), store(table)
        fields = not old_delay, *(base + address for address in addresses)
        struct.pack_into("<5I", body, delay_start + 32 * i, *fields)

    directories = {}
    if imports:
        directories[1] = SECTION_RVA, delay_start
    if delayed:
        directories[13] = SECTION_RVA + delay_start, 32 * (len(delayed) + 1)
    if dotnet:
        directories[14] = store(bytes(72)), 72
    size = len(body)
    body.extend(bytes(-size % 0x200))
    return _headers(bits, directories, size, len(body)) + bytes(body)


def _headers(bits, directories, virtual_size, raw_size):
    """Return the DOS, COFF and optional headers, and the header of the one section."""
    head = bytearray(SECTION_OFFSET)
    machine, magic, size = (0x8664, 0x20B, 240) if bits == 64 else (0x14C, 0x10B, 224)
    struct.pack_into("<2s58xI4sHH12xHH", head, 0, b"MZ", 0x40, b"PE\0\0", machine, 1, size, 0x2002)
    image_size = SECTION_RVA + raw_size + -raw_size % 0x1000
    optional = "<H22xQII16xII4xH" if bits == 64 else "<H26xIII16xII4xH"
    fields = magic, IMAGE_BASE, 0x1000, 0x200, image_size, SECTION_OFFSET, 3
    struct.pack_into(optional, head, OPTIONAL_HEADER, *fields)
    end = OPTIONAL_HEADER + size
    struct.pack_into("<I", head, end - 132, 16)
    for index, entry in directories.items():
        struct.pack_into("<II", head, end - 128 + 8 * index, *entry)
    section = b".idata", virtual_size, SECTION_RVA, raw_size, SECTION_OFFSET, 0x40000040
    struct.pack_into("<8s4I12xI", head, end, *section)
    return bytes(head)


def patched(image, offset, value, layout="<I"):
    """Return a copy of a file in which one field has a new value."""
    edited = bytearray(image)
    struct.pack_into(layout, edited, offset, value)
    return bytes(edited)

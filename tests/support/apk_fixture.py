"""Tiny Android apps, built in memory. They have tables of names, and no code.

The layouts follow Android's "Dalvik executable format" and its `ResourceTypes.h`.
"""

import hashlib
import io
import struct
import warnings
import zipfile
import zlib
from typing import NamedTuple

ANDROID = "http://schemas.android.com/apk/res/android"
MANIFEST = "AndroidManifest.xml"
GET_CIPHER = "javax/crypto/Cipher;->getInstance"
NONE = 0xFFFFFFFF
RESOURCE_IDS = {
    "label": 0x01010001,
    "name": 0x01010003,
    "screenOrientation": 0x0101001E,
    "targetActivity": 0x01010202,
    "required": 0x0101028E,
}
TYPE_REFERENCE, TYPE_STRING, TYPE_INTEGER, TYPE_BOOLEAN = 0x01, 0x03, 0x10, 0x12


class Attribute(NamedTuple):
    name: str
    value: str | int | bool
    resource_id: int | None = None
    namespace: str | None = ANDROID
    raw: str | None = None
    """The text form of the value, if it is to differ from the typed form."""
    value_type: int | None = None


class Element(NamedTuple):
    tag: str
    attributes: tuple = ()
    children: tuple = ()


def element(tag, name=None, *children, **attributes):
    """Return an element whose attributes are in Android's namespace."""
    values = attributes if name is None else {"name": name, **attributes}
    made = [Attribute(key, value, RESOURCE_IDS[key]) for key, value in values.items()]
    return Element(tag, tuple(sorted(made, key=lambda each: each.resource_id)), children)


def permission(name):
    return element("uses-permission", f"android.permission.{name}")


def intent_filter(*actions, category=None):
    categories = [element("category", category)] if category else []
    return element("intent-filter", None, *(element("action", a) for a in actions), *categories)


def manifest(*children, components=(), package="org.example"):
    application = Element("application", (), tuple(components))
    attributes = (Attribute("package", package, namespace=None),)
    return Element("manifest", attributes, (*children, application))


def chunk(kind, header, body=b""):
    size = 8 + len(header)
    return struct.pack("<HHI", kind, size, size + len(body)) + header + body


def _pool_string(text, utf8):
    units = text.encode("utf-16-le", "surrogatepass")
    count = len(units) // 2
    if not utf8:
        long_form = struct.pack("<HH", 0x8000 | count >> 16, count & 0xFFFF)
        return (long_form if count > 0x7FFF else struct.pack("<H", count)) + units + b"\0\0"
    data = text.encode()
    lengths = (
        struct.pack(">H", 0x8000 | n) if n > 0x7F else bytes([n]) for n in (count, len(data))
    )
    return b"".join(lengths) + data + b"\0"


def string_pool(strings, utf8=False):
    offsets, data = b"", b""
    for text in strings:
        offsets += struct.pack("<I", len(data))
        data += _pool_string(text, utf8)
    header = struct.pack("<5I", len(strings), 0, 0x100 * utf8, 28 + len(offsets), 0)
    return chunk(0x0001, header, offsets + data + bytes(-len(data) % 4))


def _walk(node):
    yield node
    for child in node.children:
        yield from _walk(child)


def manifest_chunks(root, utf8=False, attribute_size=20):
    """Return the chunks of a binary XML file: its strings, its resource IDs, and its nodes."""
    attributes = [attribute for node in _walk(root) for attribute in node.attributes]
    # The names that have a resource ID come first, and share their index with no other string.
    keys = list(dict.fromkeys((a.name, a.resource_id) for a in attributes if a.resource_id))
    resource_ids = [resource_id for _, resource_id in keys]

    def index(text, resource_id=None):
        if text is None:
            return NONE
        if (text, resource_id) not in keys:
            keys.append((text, resource_id))
        return keys.index((text, resource_id))

    def node(kind, body):
        return chunk(kind, struct.pack("<II", 1, NONE), body)

    def pack_attribute(attribute):
        value, raw = attribute.value, attribute.raw
        if isinstance(value, str):
            value_type, data, raw = TYPE_STRING, index(value), raw or value
        else:
            value_type, data = TYPE_BOOLEAN if isinstance(value, bool) else TYPE_INTEGER, value
        name = index(attribute.name, attribute.resource_id)
        fields = index(attribute.namespace), name, index(raw), 8, attribute.value_type or value_type
        return struct.pack("<IIIHxBI", *fields, data).ljust(attribute_size, b"\0")

    def nodes(item):
        name = struct.pack("<II", NONE, index(item.tag))
        layout = struct.pack("<HHH6x", 20, attribute_size, len(item.attributes))
        yield node(0x0102, name + layout + b"".join(map(pack_attribute, item.attributes)))
        for child in item.children:
            yield from nodes(child)
        yield node(0x0103, name)

    namespace = struct.pack("<II", index("android"), index(ANDROID))
    tree = [node(0x0100, namespace), *nodes(root), node(0x0101, namespace)]
    resource_map = chunk(0x0180, b"", struct.pack(f"<{len(resource_ids)}I", *resource_ids))
    return [string_pool([text for text, _ in keys], utf8), resource_map, *tree]


def binary_xml(chunks):
    return chunk(0x0003, b"", b"".join(chunks))


def build_manifest(root, **layout):
    return binary_xml(manifest_chunks(root, **layout))


def _uleb128(number):
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _uleb128(number >> 7)
    )


def _dex_string(text):
    """Encode a string as modified UTF-8, which has no zero byte and keeps surrogates apart."""
    units = text.encode("utf-16-le", "surrogatepass")
    characters = map(chr, struct.unpack(f"<{len(units) // 2}H", units))
    data = b"".join(character.encode("utf-8", "surrogatepass") for character in characters)
    return _uleb128(len(units) // 2) + data.replace(b"\0", b"\xc0\x80") + b"\0"


def build_dex(
    methods=(), strings=(), classes=(), ciphers=(), version=35, start=0, container_size=None
):
    """Return a DEX file that refers to these methods, strings and classes, and defines nothing.

    A method is written as "a/b/Class;->name" and a class as "a/b/Class". In version 41, offsets
    count from the start of a container, in which this file is at `start`. For each of `ciphers`,
    the file ends with the bytes of a call of Cipher.getInstance, which belong to no method.
    """
    methods = [*methods, GET_CIPHER] if ciphers else methods
    pairs = sorted({(f"L{each.split('->')[0]}", each.split("->")[1]) for each in methods})
    types = sorted({"V", *(owner for owner, _ in pairs), *(f"L{name};" for name in classes)})
    texts = sorted({*types, *strings, *ciphers, *(name for _, name in pairs)})
    header_size = 0x78 if version >= 41 else 0x70
    counts = len(texts), len(types), 1, len(pairs)
    offsets = [start + header_size]
    for count, size in zip(counts, (4, 4, 12, 8), strict=True):
        offsets.append(offsets[-1] + count * size)

    tables, data = b"", b""
    for text in texts:
        tables += struct.pack("<I", offsets[4] + len(data))
        data += _dex_string(text)
    tables += b"".join(struct.pack("<I", texts.index(name)) for name in types)
    tables += struct.pack("<III", texts.index("V"), types.index("V"), 0)
    for owner, name in pairs:
        tables += struct.pack("<HHI", types.index(owner), 0, texts.index(name))
    data += bytes(-len(data) % 4)

    map_offset = offsets[4] + len(data)
    sections = zip((1, 2, 3, 5, 0x2002), (*counts, len(texts)), offsets, strict=True)
    items = [(0, 1, start), *(each for each in sections if each[1]), (0x1000, 1, map_offset)]
    data += struct.pack("<I", len(items)) + b"".join(struct.pack("<III", *each) for each in items)
    for number, cipher in enumerate(ciphers):
        # Every second one loads its string with the longer form of the instruction.
        layout, opcode = ("<HI", 0x1B) if number % 2 else ("<HH", 0x1A)
        method = pairs.index(tuple(f"L{GET_CIPHER}".split("->")))
        data += struct.pack(layout, opcode, texts.index(cipher))
        data += struct.pack("<HHH", 0x1071, method, 0)

    size = header_size + len(tables) + len(data)
    fields = [size, header_size, 0x12345678, 0, 0, map_offset]
    fields += [counts[0], offsets[0], counts[1], offsets[1], 1, offsets[2], 0, 0]
    fields += [len(pairs), offsets[3] if pairs else 0, 0, 0]
    fields += [0, 0, container_size or size, start] if version >= 41 else [len(data), offsets[4]]
    body = struct.pack(f"<{len(fields)}I", *fields) + tables + data
    body = hashlib.sha1(body).digest() + body
    return b"dex\n%03d\0" % version + struct.pack("<I", zlib.adler32(body)) + body


def build_dex_container(*files):
    """Return a container of version 41. Each of `files` holds the arguments of `build_dex`."""
    size = sum(len(build_dex(**file, version=41)) for file in files)
    container = b""
    for file in files:
        container += build_dex(**file, version=41, start=len(container), container_size=size)
    return container


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    """Return a zip file of (name, content) pairs, in which a name may repeat."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, content in members:
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return stream.getvalue()


def build_apk(root=None, *more_members, **dex):
    """Return an app with this manifest, and with one DEX file that is built from `dex`."""
    members = [(MANIFEST, build_manifest(root or manifest())), ("classes.dex", build_dex(**dex))]
    return build_zip([*members, *more_members])

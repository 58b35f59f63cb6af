"""A strict reader of DER, on top of asn1crypto's parser.

asn1crypto's own classes accept other encodings, and surplus fields at the end of a structure. Both
would let data hide in a signature, so here every byte belongs to a field that the caller asked for.
Any fault raises ValueError.
"""

from typing import NamedTuple

from asn1crypto import core, parser

INTEGER = 0x02
BIT_STRING = 0x03
OCTET_STRING = 0x04
OID = 0x06
SEQUENCE = 0x30
SET = 0x31
CONTEXT_0 = 0xA0
CONTEXT_1 = 0xA1

_MAX_CHILDREN = 32
_MAX_OID_BYTES = 32
_MAX_INTEGER_BYTES = 64


class Element(NamedTuple):
    """One value: a tag, a length and contents."""

    encoding: bytes
    contents: bytes

    @property
    def tag(self) -> int:
        return self.encoding[0]

    def expect(self, tag: int) -> "Element":
        """Return the element if it has this tag."""
        if self.tag != tag:
            raise ValueError(f"the tag {self.tag:#x} is not {tag:#x}")
        return self

    def children(self, tag: int = SEQUENCE) -> list["Element"]:
        """Return the elements inside one that has this tag."""
        rest = self.expect(tag).contents
        children: list[Element] = []
        while rest:
            if len(children) == _MAX_CHILDREN:
                raise ValueError("a structure has too many elements")
            children.append(first_element(rest))
            rest = rest[len(children[-1].encoding) :]
        return children

    def only_child(self, tag: int) -> "Element":
        """Return the single element inside one that has this tag."""
        (child,) = self.children(tag)
        return child

    def as_bytes(self) -> bytes:
        return self.expect(OCTET_STRING).contents

    def as_integer(self) -> int:
        if not 0 < len(self.expect(INTEGER).contents) <= _MAX_INTEGER_BYTES:
            raise ValueError("an integer is empty or too long")
        return int.from_bytes(self.contents, signed=True)

    def as_oid(self) -> str:
        """Return an object identifier in its dotted form."""
        if not 0 < len(self.expect(OID).contents) <= _MAX_OID_BYTES or self.contents[-1] & 0x80:
            raise ValueError("an object identifier is empty, too long or cut off")
        dotted: str = core.ObjectIdentifier.load(self.encoding).dotted
        return dotted


def sequence_of(elements: list[Element]) -> bytes:
    """Return the encoding of a sequence."""
    contents = b"".join(element.encoding for element in elements)
    encoding: bytes = parser.emit(0, 1, SEQUENCE & 0x1F, contents)
    return encoding


def first_element(data: bytes) -> Element:
    """Return the element at the start of `data`, which must have a length in its shortest form."""
    tag_class, method, number, _, contents, _ = parser.parse(data)
    encoding = parser.emit(tag_class, method, number, contents)
    if not data.startswith(encoding):
        raise ValueError("an element is not in DER")
    return Element(encoding=encoding, contents=contents)

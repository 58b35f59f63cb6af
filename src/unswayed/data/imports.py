"""How an import is spelt, whichever tool has read it."""

from urllib.parse import quote_from_bytes

from unswayed.threats.windows_aliases import ordinals

# A DLL's name may neither hold the colon that ends it nor start like `@` evidence.
_DLL_CHARACTERS = bytes(c for c in range(0x20, 0x7F) if c not in b":@%")


def dll_name(written: bytes) -> str:
    return quote_from_bytes(written.lower(), _DLL_CHARACTERS)


def ordinal_name(dll: str, ordinal: int) -> str:
    function = f"#{ordinal}"
    return f"{dll}:{ordinals().get((dll, function), function)}"

"""The feature names of Windows imports, such as "kernel32.dll:Sleep".

The PE extractor and the reader of EMBER's tables both use these functions, so a model that was
trained on one source recognises the features of the other.
"""

from collections.abc import Container
from urllib.parse import quote_from_bytes

from unswayed.threats.naming.windows_aliases import ordinals

# Printable ASCII, less three characters. ":" ends the DLL's name in a feature, "@" starts the
# features that are not imports, and "%" is the escape character.
_UNESCAPED = "".join(chr(byte) for byte in range(0x20, 0x7F) if byte not in b":@%")
# The functions that start the .NET runtime. The loader supplies a DLL's missing extension.
_DOTNET_ENTRY_POINTS = [
    f"{dll}:{function}"
    for dll in ("mscoree.dll", "mscoree")
    for function in ("_CorExeMain", "_CorDllMain")
]

DOTNET_REASON = "it is a .NET assembly, whose imports do not show what its code does"
"""Why a model of imports may not call such a program benign."""


def dll_name(raw_name: bytes) -> str:
    """Return a DLL's name in lower case, escaped so that it cannot imitate another feature."""
    return quote_from_bytes(raw_name.lower(), _UNESCAPED)


def ordinal_name(dll: str, ordinal: int) -> str:
    """Return the feature for an import by ordinal: its function if that is known, or "dll:#17"."""
    function = f"#{ordinal}"
    return f"{dll}:{ordinals().get((dll, function), function)}"


def imports_dotnet(names: Container[str]) -> bool:
    """Return whether these imports start the .NET runtime, whatever the file's headers say."""
    return any(name in names for name in _DOTNET_ENTRY_POINTS)

"""How large an input may be. Past a limit it is refused before the work that it would cause."""

import re
from itertools import accumulate
from pathlib import Path

from unswayed.errors import UnswayedError

MAX_TABLE_BYTES = 1 << 40
MAX_PROGRAM_BYTES = 16 << 30
MAX_MODEL_BYTES = 2 << 30
MAX_LIST_BYTES = 256 << 20
MAX_THREAT_BYTES = 16 << 20
MAX_LINE_BYTES = 64 << 20
MAX_FEATURES_PER_ROW = 1_000_000
MAX_EMPTY_ROWS = 2_000_000
MAX_RULES = 100_000
MAX_NESTING_DEPTH = 100
# Anything may unpack to so many bytes, and past them to so many times its size.
UNCHECKED_UNPACKED_BYTES, MAX_COMPRESSION_RATIO = 128 << 20, 1000

TOO_MANY_FEATURES = f"it has over {MAX_FEATURES_PER_ROW:,} features, the limit for a row."
# Strings and comments, as JSON and TOML have them. An unclosed string ends with its line.
_TEXT = re.compile(r"""(?:"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?|#.*|[^\[\]{}.=,\n"'#]++)++""")
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1, ".": 0, "=": 0, ",": 0, "\n": 0}


def size_text(size: int) -> str:
    power = max(1, (size.bit_length() - 1) // 10)
    return f"{size / 1024**power:.4g} {'KMGTPE'[power - 1]}iB"


def check_size(path: Path, largest: int, kind: str) -> None:
    if path.is_file() and (size := path.stat().st_size) > largest:
        raise UnswayedError(
            f"{path}: it has {size_text(size)}, and the limit for {kind} is {size_text(largest)}. "
            "Check that it is the right file."
        )


def check_unpacked(path: object, unpacked: int, packed: int) -> None:
    if unpacked > max(UNCHECKED_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * packed):
        raise UnswayedError(
            f"{path}: it unpacks to over {MAX_COMPRESSION_RATIO:,} times its size, the limit. "
            "If the data "
            "is real, save it without compression."
        )


def check_nesting(text: str, path: Path | None = None, has_dotted_keys: bool = False) -> None:
    """For JSON and TOML, whose parsers recurse."""
    is_flat = text.find("[") == text.rfind("[") and text.find("{") == text.rfind("{")  # quickest
    if not has_dotted_keys and (is_flat or text.count("[") + text.count("{") <= MAX_NESTING_DEPTH):
        return
    marks = _TEXT.sub("", text)
    depths = accumulate(map(_DEPTH.__getitem__, marks))
    if "." * MAX_NESTING_DEPTH in marks or any(map(MAX_NESTING_DEPTH.__lt__, depths)):
        cause = f"it is nested over {MAX_NESTING_DEPTH} deep, the limit. Flatten it."
        raise UnswayedError(f"{path}: {cause}" if path else cause)

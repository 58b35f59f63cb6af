"""How large an input may be. Past a limit it is refused before the work that it would cause."""

import re
from itertools import accumulate
from pathlib import Path

from unswayed.errors import UnswayedError

LARGEST_TABLE = 1 << 40
LARGEST_PROGRAM = 16 << 30
LARGEST_MODEL = 2 << 30
LARGEST_LIST = 256 << 20
LARGEST_THREAT = 16 << 20
LONGEST_LINE = 64 << 20
MOST_FEATURES_IN_A_ROW = 1_000_000
MOST_EMPTY_ROWS = 2_000_000
MOST_RULES = 100_000
DEEPEST_NESTING = 100
# Anything may unpack to so many bytes, and past them to so many times its size.
FREELY_UNPACKED, PACKING_RATIO = 128 << 20, 1000

TOO_MANY_FEATURES = f"it has over {MOST_FEATURES_IN_A_ROW:,} features, the limit for a row."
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
    if unpacked > max(FREELY_UNPACKED, PACKING_RATIO * packed):
        raise UnswayedError(
            f"{path}: it unpacks to over {PACKING_RATIO:,} times its size, the limit. If the data "
            "is real, save it without compression."
        )


def check_nesting(text: str, path: Path | None = None, has_dotted_keys: bool = False) -> None:
    """For JSON and TOML, whose parsers recurse."""
    is_flat = text.find("[") == text.rfind("[") and text.find("{") == text.rfind("{")  # quickest
    if not has_dotted_keys and (is_flat or text.count("[") + text.count("{") <= DEEPEST_NESTING):
        return
    marks = _TEXT.sub("", text)
    depths = accumulate(map(_DEPTH.__getitem__, marks))
    if "." * DEEPEST_NESTING in marks or any(map(DEEPEST_NESTING.__lt__, depths)):
        cause = f"it is nested over {DEEPEST_NESTING} deep, the limit. Flatten it."
        raise UnswayedError(f"{path}: {cause}" if path else cause)

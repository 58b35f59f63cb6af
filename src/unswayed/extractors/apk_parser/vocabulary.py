"""Comparing the names of a table, or of a model, with those that we read from apps."""

import re
from collections.abc import Collection

from unswayed.extractors.apk_parser.code_features import CIPHER_NAME, SUSPICIOUS_CALLS
from unswayed.util.text import format_list

_KINDS = (
    "activity",
    "api_call",
    "call",
    "feature",
    "intent",
    "permission",
    "provider",
    "real_permission",
    "service_receiver",
    "url",
)
_PREFIXES = tuple(f"{kind}::" for kind in _KINDS)
_CLASS_NAME = re.compile(r"[\w.$]+")
_CIPHER_CALL = re.compile(rf"Cipher\((?i:{CIPHER_NAME.pattern})\)", re.ASCII)
# Drebin omits these if an app declares its camera itself, or targets a very old Android.
_IMPLIED_ON_A_CONDITION = (
    "feature::android.hardware.bluetooth",
    "feature::android.hardware.camera.autofocus",
)
# A model may rest on a few names of its owner's, and still judge apps by the rest.
_MIN_FITTING_SHARE = 0.9


def misfit(used: Collection[str]) -> str | None:
    """Return why a model whose score depends on these names cannot judge apps, or None."""
    foreign = sorted(name for name in used if not name.startswith(_PREFIXES))
    if used and len(used) - len(foreign) >= _MIN_FITTING_SHARE * len(used):
        return None
    examples = f", such as {format_list(foreign[:2])}," if foreign else ""
    return (
        f"the model's features{examples} are not spelt as those of apps, such as "
        "'permission::android.permission.SEND_SMS'; train on apps, or on a table in that spelling"
    )


def unreproduced(names: Collection[str]) -> dict[str, list[str]]:
    """Group the names that we do not read as Drebin did by what they are."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if phrase := why_not_reproduced(name):
            groups.setdefault(phrase, []).append(name)
    return groups


def why_not_reproduced(name: str) -> str | None:
    """Return what kind of name of the Drebin table this is, if we do not read it as Drebin did."""
    kind, _, value = name.partition("::")
    if kind == "api_call":
        # Adding a class can change which call is the first, so this rule cannot be copied.
        return "API calls, of which Drebin lists only an app's first for each permission"
    if kind == "call" and value not in SUSPICIOUS_CALLS and not _CIPHER_CALL.fullmatch(value):
        return "other strings listed as ciphers"
    if kind in ("activity", "service_receiver") and not _CLASS_NAME.fullmatch(value):
        return "labels listed as components"
    if name in _IMPLIED_ON_A_CONDITION:
        return "hardware features inferred on a condition"
    return None

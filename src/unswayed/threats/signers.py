"""The feature of a verified signer, which an attacker can remove under every discrete threat.

Any change to a signed file invalidates its signature, so adding one import also removes the
signer. No threat has to say that, and no threat can rule it out: the removal is always allowed, and
uses no budget. It is optional, because an attacker who has the key can sign the file again.

This holds only for the names that `extract --signers` writes. A name such as `@signer=Contoso`,
from a user's own extractor, is an ordinary feature.
"""

from collections.abc import Iterable
from itertools import repeat

from unswayed.errors import UnswayedError
from unswayed.threats.protocol import DiscreteThreat
from unswayed.util.text import quote

SIGNER_PREFIX = "@signer=key-sha256:"
"""A verified signer's feature is this, and then the SHA-256 digest of its public key in hex."""
_SIGNER_COLUMN = SIGNER_PREFIX.partition("=")[0]


def has_verified_signer(names: Iterable[str]) -> bool:
    """Return whether any of these features stands for the key of a verified signature."""
    return any(map(str.startswith, names, repeat(SIGNER_PREFIX)))


def refuse_signer_as_category(name: str, categories: Iterable[object]) -> None:
    """Raise UnswayedError if a categorical column holds verified signers.

    Only a `[[change]]` rule moves a category, so a proof could rest on such a signer.
    """
    if not name.startswith(_SIGNER_COLUMN):
        return
    spellings = (text for each in categories for text in (str(each), f"{name}={each}"))
    if has_verified_signer(spellings):
        raise UnswayedError(
            f"{quote(name)} holds verified signers as categories. Any edit removes a signer, and a "
            "category cannot express that. Give each signer as a 0/1 feature, as `extract "
            f'--signers` does: {{"{SIGNER_PREFIX}...": 1}}. A DictVectorizer or a FeatureHasher '
            "reads both forms alike."
        )


def is_free_to_remove(threat: DiscreteThreat, name: str) -> bool:
    """Return whether the swap group of a name holds a verified signer, and so can always vanish."""
    return has_verified_signer(threat.stems(name))

"""The feature of a verified signer, which an attacker can remove under every discrete threat.

Any change to a signed file invalidates its signature, so adding one import also removes the
signer. No threat has to say that, and no threat can rule it out: the removal is always allowed, and
uses no budget. It is optional, because an attacker who has the key can sign the file again.

This holds only for the names that `extract --signers` writes. A name such as `@signer=Contoso`,
from a user's own extractor, is an ordinary feature.
"""

from collections.abc import Iterable
from itertools import repeat

from unswayed.threats.protocol import DiscreteThreat

SIGNER_PREFIX = "@signer=key-sha256:"
"""A verified signer's feature is this, and then the SHA-256 digest of its public key in hex."""


def has_verified_signer(names: Iterable[str]) -> bool:
    """Return whether any of these features stands for the key of a verified signature."""
    return any(map(str.startswith, names, repeat(SIGNER_PREFIX)))


def is_free_to_remove(threat: DiscreteThreat, name: str) -> bool:
    """Return whether the swap group of a name holds a verified signer, and so can always vanish."""
    return has_verified_signer(threat.stems(name))

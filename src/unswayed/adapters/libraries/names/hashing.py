"""The named columns of a pipeline that starts with a FeatureHasher.

A pattern in `[add]` allows names that no sample has, and one of those could land in any bucket with
either sign. So names are invented for the buckets that serve an attacker best, in such numbers that
every other unseen name could be replaced by one of them. If that takes too many, nothing is proved.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from unswayed.adapters.libraries.names.pipeline import NamedPipeline
from unswayed.adapters.libraries.text.convert import convert_after_hasher
from unswayed.data.table import Table
from unswayed.errors import UnsupportedModelError
from unswayed.models.text.linear import LinearTextModel
from unswayed.threats import Threat
from unswayed.threats.naming import naming_rule
from unswayed.util.murmur import bucket_of, strings_in_bucket, strings_like

Slot = tuple[int, int]
"""A bucket, and the sign with which a name counts in it."""

_MAX_NAMES_PER_SLOT = 256
_MAX_INVENTED_NAMES = 2048
_MAX_REJECTED_NAMES = 64
_ANY_BUCKET = (
    "The model hashes its names, so a proof covers any unseen name that could land in a bucket. A "
    "witness may add names that were made up to land in the right ones."
)


def over_buckets(
    model: Any, steps: list[Any], table: Table, threat: Threat, sign: int, numeric: Collection[str]
) -> NamedPipeline:
    """Return the model with a column for each name of the table or threat, and invented ones."""
    rules = [rule for rule in (threat.add, *threat.change) if rule]
    listed = (entry for rule in rules for entry in rule.features if "*" not in entry)
    names = list(dict.fromkeys([*table.names, *threat.listed_names, *listed]))
    if threat.naming:
        stems = (stem for name in names for stem in threat.stems(name))
        spellings = chain.from_iterable(map(naming_rule(threat.naming).unseen_spellings, stems))
        names = list(dict.fromkeys([*names, *spellings]))
    hasher = steps[0]
    linear = additive_in_buckets(steps, sign)
    adds = threat.add.features if threat.add and threat.add.budget != 0 else ()
    patterns = [entry for entry in adds if "*" in entry]
    reason = _why_unbounded(threat, numeric if patterns else ())

    moved = [name for name in table.categories or () if threat.changes_of(name)]
    categories = {}
    if moved and linear and linear.frequency == "count":
        slot = _best_slots(linear, 1)[0]
        for name in moved:
            spelt = next(strings_in_bucket(*slot, hasher.n_features, prefix=f"{name}="))
            categories[name] = [spelt.removeprefix(f"{name}=")]
    elif moved:
        reason = reason or "an unseen category could land in any bucket of the hash"

    if patterns and threat.add:
        wanted, is_enough = _wanted_slots(hasher, linear, _entries(names, table), threat.add.budget)
        invented = _invent(wanted, hasher.n_features, patterns, threat, set(names))
        names += invented
        if not is_enough or len(invented) < sum(wanted.values()):
            reason = reason or (
                "unseen names could land in the buckets of the hash in too many ways. Give [add] a "
                "small budget, or list the names that it allows"
            )
    return NamedPipeline(
        model=model,
        steps=steps,
        names=names,
        categories=categories,
        unverifiable_reason=reason,
        notes=(_ANY_BUCKET,) if patterns else (),
    )


def additive_in_buckets(steps: list[Any], sign: int) -> LinearTextModel | None:
    """Return the model if it adds up a term for each bucket's count or presence, or else None."""
    with suppress(UnsupportedModelError):
        linear = convert_after_hasher(steps, sign)
        if linear.norm is None and linear.frequency != "log":
            return linear
    return None


def _why_unbounded(threat: Threat, numeric: Collection[str]) -> str | None:
    """Return the reason, if a rule besides [add] reaches names that no list can stand for."""
    if threat.naming:
        return "the threat's naming rule allows spellings that could land in any bucket of the hash"
    entries = chain(numeric, *(change.features for change in threat.change))
    if threat.ball or any("*" in entry for entry in entries):
        return (
            "a pattern lets the numbers of unseen names move, and those could land in any bucket "
            "of the hash. List the numeric features by name"
        )
    return None


def _entries(names: list[str], table: Table) -> list[str]:
    """Return every string that is hashed for the names and for the table's categories."""
    categories = (table.categories or {}).items()
    return [*names, *(f"{name}={category}" for name, own in categories for category in own)]


def _wanted_slots(
    hasher: Any, linear: LinearTextModel | None, entries: list[str], budget: int | None
) -> tuple[dict[Slot, int], bool]:
    """Return how many names to invent for each slot, and whether they stand for all unseen ones."""
    n_names = min(budget or _MAX_NAMES_PER_SLOT, _MAX_NAMES_PER_SLOT)
    in_use = dict.fromkeys(bucket_of(entry, hasher.n_features)[0] for entry in entries)
    signs = (1, -1) if hasher.alternate_sign else (1,)
    if linear is None:
        unused = np.setdiff1d(np.arange(hasher.n_features), list(in_use)).tolist()
        buckets = islice(chain(in_use, unused), _MAX_INVENTED_NAMES + 1)
        wanted = {(bucket, sign): n_names for bucket in buckets for sign in signs}
    elif linear.frequency == "count":
        wanted = {slot: n_names for slot in _best_slots(linear, 1) if _helps(linear, slot)}
    else:
        # One name fills an empty bucket. It takes several to undo a count of the other sign.
        empty = [
            slot for slot in _best_slots(linear, n_names + len(in_use)) if slot[0] not in in_use
        ]
        wanted = {slot: 1 for slot in empty[:n_names] if _helps(linear, slot)}
        helpful = [(j, sign) for j in in_use for sign in signs if _helps(linear, (j, sign))]
        wanted |= dict.fromkeys(helpful, n_names)
    if sum(wanted.values()) > _MAX_INVENTED_NAMES:
        return dict.fromkeys(islice(wanted, _MAX_INVENTED_NAMES), 1), False
    return wanted, n_names == budget or not wanted


def _best_slots(linear: LinearTextModel, limit: int) -> list[Slot]:
    """Return the slots in which one name lowers the score most, if their buckets are empty."""
    can_fall = linear.counter.is_signed and linear.frequency == "count"
    effects = -np.abs(linear.weights) if can_fall else linear.weights
    buckets = np.argsort(effects, kind="stable")[:limit].tolist()
    return [(bucket, -1 if can_fall and linear.weights[bucket] > 0 else 1) for bucket in buckets]


def _helps(linear: LinearTextModel, slot: Slot) -> bool:
    bucket, sign = slot
    return bool(linear.weights[bucket] * sign < 0)


def _invent(
    wanted: dict[Slot, int],
    n_buckets: int,
    patterns: Sequence[str],
    threat: Threat,
    taken: set[str],
) -> list[str]:
    """Return new names that the threat allows, as many for each slot as are wanted and found."""

    def allowed(slot: Slot, n_names: int) -> Iterator[str]:
        for pattern in patterns:
            found = islice(strings_like(pattern, *slot, n_buckets), n_names + _MAX_REJECTED_NAMES)
            yield from (name for name in found if name not in taken and threat.can_add(name))

    names = (name for slot, n in wanted.items() for name in islice(allowed(slot, n), n))
    return list(dict.fromkeys(names))

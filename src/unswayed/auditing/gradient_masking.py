"""The signs that a model's gradients mislead attacks (Athalye, Carlini and Wagner 2018)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.lp.gradients import Classifier
from unswayed.attacks.lp.pgd import FGSM, PGD
from unswayed.perturbations.lp_ball import LpBall
from unswayed.results.ball_audit import AttackStats
from unswayed.threats.ball import Ball

PROBED_ROWS = 64
DRAWS = 8
RANDOM = f"its output is random, so the audit judged the mean of {DRAWS} draws, and proved nothing"
# A sign must show in more than this share of the rows, and in more than two.
_SHARE = 0.1


def is_random(classifier: Classifier, x: Tensor) -> bool:
    state = torch.get_rng_state()
    differs = not classifier.logits(x).equal(classifier.logits(x))
    return differs or not state.equal(torch.get_rng_state())


def signs_in_probes(batch: LpBatch, ball: Ball) -> Iterator[str]:
    """`batch` holds rows that are classified correctly, and are not proved."""
    rows = len(batch.labels)

    def evaded(attack: LpAttack, batch: LpBatch) -> int:
        return int((attack.run(batch).scores <= 0).sum())

    if _is_notable(flat := int(batch.lacks_gradient(torch.arange(rows)).sum()), rows):
        yield f"the gradient is zero or missing at {flat} of {rows} probed rows"
    one, many = evaded(FGSM(), batch), evaded(PGD(20), batch)
    if _is_notable(one - many, rows) and not batch.timed_out():
        yield f"one step evades {one} of {rows} probed rows, and 20 steps only {many}"
    if ball.bounds:
        anywhere = replace(batch, region=LpBall.around(batch.start, "linf", ball.span, ball.bounds))
        left = rows - evaded(PGD(20, random_start=False), anywhere)
        if _is_notable(left, rows) and not batch.timed_out():
            yield f"with no limit on the distance, PGD still fails on {left} of {rows} probed rows"


def signs_in_yields(yields: Sequence[AttackStats], proved: int) -> Iterator[str]:
    """Proved rows count too: among the few close calls that they leave, any attack may be lucky."""
    for found in yields:
        if found.attack == "Square" and _is_notable(found.evaded, found.tried + proved):
            yield (
                f"a search without gradients evades {found.evaded:,} of {found.tried:,} rows that "
                "gradients could not"
            )


def _is_notable(count: int, rows: int) -> bool:
    return count > max(2, _SHARE * rows)

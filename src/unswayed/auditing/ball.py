"""The audit within a ball: each row's worst case over several attacks, and what bounds prove."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from unswayed.attacks.lp.adaptive import EOT
from unswayed.attacks.lp.autopgd import AutoPGD
from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.lp.gradients import ATTACK_BATCH_SIZE, Classifier
from unswayed.attacks.lp.inputs import checked_batches
from unswayed.attacks.lp.pgd import FGSM, PGD
from unswayed.attacks.lp.square import Square
from unswayed.auditing import gradient_masking as masking
from unswayed.auditing.tracker import AuditTracker, TimedBatch, TimeLimits
from unswayed.errors import UnsupportedModelError, UnswayedError, warn
from unswayed.modelfile.images import ImageClassifier
from unswayed.models.logits import check_classes, margins
from unswayed.models.probability import GUESSED, LogitOf, with_logits
from unswayed.perturbations.lp_ball import LpBall
from unswayed.results.ball_audit import AttackStats, BallReport, BallRow, BallWitness, Class
from unswayed.threats import Threat
from unswayed.util.progress import progress
from unswayed.util.torch import (
    at_least_float32,
    device_and_dtype,
    fork_rng,
    is_half_precision,
    preserve_state,
)
from unswayed.verifiers.lp.ibp import score_lower_bounds

# The cheap ones come first, so that a time limit leaves a figure for every row.
PORTFOLIO: dict[str, LpAttack] = {
    "FGSM": FGSM(),
    "PGD": PGD(20),
    "Auto-PGD": AutoPGD(),
    "targeted Auto-PGD": AutoPGD(targets=9),
    "Square": Square(),
}
_GLANCE = "Square, briefly", Square(200)
# As shares of the largest logit: how far bounds may stray from the module, the least margin of a
# proof, and a bound so low that other rows are not worth trying.
_TOLERANCE, _MARGIN, _HOPELESS = 1e-4, 1e-5, -1e3
_SIGMOID_MARGIN = 1e-6
# An accuracy this close to guessing, on so many rows, suggests that the inputs were misread.
_NEAR_CHANCE, _FEWEST_ROWS = 0.1, 10


def audit_module(
    module: Any, X: Any, y: Any, threat: Threat, limits: TimeLimits, seed: int
) -> BallReport:
    """Without `y`, X yields batches of inputs and labels."""
    if not isinstance(module, nn.Module):
        raise UnswayedError(
            f"Under a ball the model must be a torch module, not {type(module).__name__}. "
            "For a table of features, use a logical threat, such as add."
        )
    with fork_rng(seed), torch.inference_mode(False):
        batches = list(checked_batches(X if y is None else [(X, y)], threat.as_ball()))
        if len({x.shape[1:] for x, _ in batches}) != 1:
            raise UnswayedError("There must be at least one batch, and all inputs of one shape.")
        x, labels = map(torch.cat, zip(*batches, strict=True))
    return audit_ball(module, x, labels, threat, limits, seed)


def audit_ball(
    module: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    limits: TimeLimits,
    seed: int,
    ids: Sequence[object] | None = None,
) -> BallReport:
    """`x` and `y` are checked already. A row's id is by default its place."""
    with (
        torch.inference_mode(False),
        preserve_state(module),
        fork_rng(seed + 1),
        torch.autocast(device_and_dtype(module)[0].type, enabled=False),
    ):
        audit = _Audit(module, x, y, threat, limits, seed)
        try:
            audit.run()
            interrupted = False
        except KeyboardInterrupt:
            interrupted = True
    report = audit.report(list(map(str, range(len(y)) if ids is None else ids)), interrupted)
    if report.masking:
        warn(f"The model shows signs of masked gradients: {'; '.join(report.masking)}.")
    return report


class _Audit:
    def __init__(
        self, module: nn.Module, x: Tensor, y: Tensor, threat: Threat, limits: TimeLimits, seed: int
    ) -> None:
        self._x, self._y, self._threat, self._ball = x, y, threat, threat.as_ball()
        self._title, self._classes = _described(module)
        self._generator = torch.Generator().manual_seed(seed % 2**64)
        self._notes: list[str] = []
        self._yields: list[AttackStats] = []
        self._margin, device = 0.0, device_and_dtype(module)[0]
        self._is_half_precision, module = is_half_precision(module), with_logits(module, x)
        self._is_sigmoid = isinstance(module, LogitOf)
        self._is_guess = isinstance(module, LogitOf) and module.is_guess
        self._is_random = masking.is_random(Classifier(module), x[:8].to(device))
        self._signs = [masking.RANDOM] if self._is_random else []
        module = EOT(module, masking.DRAWS).eval() if self._is_random else module
        # Attacks may search on a float32 copy. Every verdict is the module's own.
        self._module, self._judge, parts = at_least_float32(module), Classifier(module), []
        with progress("Classifying", "rows", len(y)) as advance:
            for part in x.split(ATTACK_BATCH_SIZE):
                parts.append(self._judge.logits(part.to(device)).to(y.device))
                advance(len(part))
        self._logits = torch.cat(parts)
        if not self._logits.isfinite().all():
            raise UnswayedError("The module's logits are not finite. Check its weights.")
        check_classes(y, self._logits)
        self._cases = (self._logits.argmax(dim=1) == y).nonzero()[:, 0]
        self._notes += [GUESSED] if self._is_guess else []
        self._note_if_misread()
        self._docket = AuditTracker[BallWitness](len(self._cases), limits)

    def run(self) -> None:
        if not self._is_random:
            self._prove()
        if (turn := next(self._docket.batches(None, masking.PROBED_ROWS), None)) is not None:
            self._signs += masking.signs_in_probes(self._batch(turn), self._ball)
        # Where gradients mislead, the time must not run out before the search that needs none.
        for name, attack in [_GLANCE] * bool(self._signs) + list(PORTFOLIO.items()):
            self._attack(name, attack)

    def report(self, ids: list[str], interrupted: bool) -> BallReport:
        labels = map(self._name, self._y.tolist())
        rows = [BallRow(name, label, "missed") for name, label in zip(ids, labels, strict=True)]
        for case, place in enumerate(self._cases.tolist()):
            row, outcome = rows[place], self._docket.outcomes.get(case)
            if isinstance(outcome, BallWitness):
                row.status, row.witness = "evaded", outcome
            else:
                row.status, row.proof = "proved" if outcome else "unknown", outcome
        stop, notes = self._docket.stop_reason(interrupted)
        proved = sum(row.status == "proved" for row in rows)
        signs = [*self._signs, *masking.signs_in_yields(self._yields, proved)]
        findings = self._yields, signs, self._margin, stop, [*self._notes, *notes]
        return BallReport.from_rows(self._title, self._threat.describe(), rows, *findings)

    def _note_if_misread(self) -> None:
        (rows, classes), accuracy = self._logits.shape, len(self._cases) / len(self._y)
        if rows >= _FEWEST_ROWS and accuracy <= min(1 / classes + _NEAR_CHANCE, 2 / classes):
            self._notes.append(
                f"Before any attack, the model gets only {accuracy:.0%} of the rows right, so it "
                "or the rows were probably misread. Check the scale and layout of the inputs, and "
                "the numbers of the classes."
            )
            warn(self._notes[-1])

    def _attack(self, name: str, attack: LpAttack) -> None:
        self._yields.append(tally := AttackStats(name, 0, 0))
        for turn in self._docket.batches(name, ATTACK_BATCH_SIZE):
            batch = self._batch(turn)
            best = attack.run(batch)
            distances = batch.region.distances(best.rows).tolist()
            centre, logits = batch.region.centre, self._judge.logits(best.rows)
            found = best.rows.to(centre)  # NumPy has no bfloat16
            classes = logits.argmax(dim=1)  # a tie, common in half precision, goes to the first
            for i in (classes != batch.labels).nonzero()[:, 0].tolist():
                images = (rows[i].numpy(force=True).copy() for rows in (found, centre))
                witness = BallWitness.from_inputs(
                    name, self._name(int(classes[i])), distances[i], *images
                )
                self._docket.resolve(turn.rows[i], witness)
                tally.evaded += 1
            tally.tried += len(turn.rows)

    def _prove(self) -> None:
        proved: list[tuple[int, float]] = []
        scores, largest = self._logits[:, -1], float(self._logits.abs().max())
        is_in_unit_range = not self._logits[:, :-1].any() and ((scores >= 0) & (scores <= 1)).all()
        # In float32, the sigmoid of a logit just above 0 is exactly 0.5.
        self._margin = _SIGMOID_MARGIN if self._is_sigmoid else 0.0
        try:
            if self._is_half_precision:
                raise UnsupportedModelError(
                    "it computes in half precision, whose rounding no bound covers"
                )
            if self._is_guess or (is_in_unit_range and not self._is_sigmoid):
                raise UnsupportedModelError(
                    "its one output may be a probability. Have it return a logit"
                )
            for turn in self._docket.batches("Interval bounds", ATTACK_BATCH_SIZE):
                batch = self._batch(turn)
                region = LpBall.from_threat(self._ball, batch.start.double())
                bounds = score_lower_bounds(self._module, region, batch.labels)
                if not proved and bounds.max() < _HOPELESS * largest:
                    raise UnsupportedModelError("its bounds on the first rows are far too loose")
                if (bounds > 0).any():
                    margin = _MARGIN * largest + 10 * _gap(batch[bounds > 0], largest)
                    self._margin = max(self._margin, margin)
                    proved += zip(turn.rows, bounds.tolist(), strict=True)
        except UnsupportedModelError as error:
            self._notes.append(f"Interval bounds prove nothing about this model: {error}.")
            self._margin, proved = 0, []
        for case, bound in proved:
            if bound > self._margin:
                self._docket.resolve(case, "bound")

    def _batch(self, turn: TimedBatch) -> LpBatch:
        rows = self._cases[turn.rows]
        x, y = self._x[rows], self._y[rows]
        batch = LpBatch.from_inputs(self._module, self._ball, x, y, self._generator)
        return replace(batch, timed_out=turn.timed_out)

    def _name(self, number: int) -> Class:
        return self._classes[number] if self._classes else number


def _gap(batch: LpBatch, largest: float) -> float:
    """Bounds on a single point must give the module's own score, at the rows and away from them."""
    gap = 0.0
    for points in batch.region.centre, batch.region.random(batch.generator):
        alone = LpBall.around(points.double(), "linf", 0, None)
        ours = score_lower_bounds(batch.classifier.module, alone, batch.labels)
        own = margins(batch.classifier.logits(points), batch.labels)
        difference = float((ours - own).abs().max())
        if not difference <= _TOLERANCE * max(largest, float(own.abs().max())):
            raise UnsupportedModelError("our reading of it does not give its own logits")
        gap = max(gap, difference)
    return gap


def _described(module: nn.Module) -> tuple[str, list[Class]]:
    if isinstance(module, ImageClassifier):
        return f"{module.recipe.model}, trained with {module.recipe.method}", module.classes
    return f"a torch module ({type(module).__name__})", []

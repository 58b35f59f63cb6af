"""The audit of a model on raw text, to which an attacker may append words."""

import msgspec
import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.interface import ATTACKS
from unswayed.auditing.engine import Engine, Methods
from unswayed.auditing.tables import TableThreat, audit_rows
from unswayed.auditing.tracker import AuditTracker, TimeLimits
from unswayed.errors import UnswayedError, warn
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.target import TargetModel
from unswayed.models.text.target import TextSample, TextTable, TextTarget
from unswayed.perturbations.words import WordRule
from unswayed.problems.text import TextProblem
from unswayed.results.audit import AuditReport, Witness
from unswayed.threats import Threat
from unswayed.util.arrays import IndexArray
from unswayed.util.text import format_list
from unswayed.verifiers.base import VERIFIERS

_ONLY_APPENDING = (
    "Only appending words to the end of a text is covered, and not inserting, removing or "
    "respelling them. A word is one token of the model's tokenizer, and a budget counts repeats."
)
_ANY_BUCKET = "The model hashes its words, so a proof covers any word that could land in a bucket."
_MAX_CORPUS_TEXTS = 10_000


def check_text_threat(threat: object) -> Threat:
    """Return the threat, or raise UnswayedError unless it consists of an `[add]` table at most."""
    if threat is None:
        raise UnswayedError("This model does not record a threat. Name one, such as add:5.")
    if not isinstance(threat, Threat):
        others = "an explicit relation"
    else:
        fields = msgspec.structs.asdict(threat)
        others = format_list([key for key, value in fields.items() if value and key != "add"])
        if not others:
            return threat
    raise UnswayedError(
        f"On raw text the audit covers only appended words, and the threat has {others}. Use a "
        "threat with nothing but [add], such as add:5."
    )


def audit_texts(
    model: TextTarget, data: TextTable, threat: Threat, limits: TimeLimits, seed: int
) -> AuditReport:
    """Audit a model on raw text, under a threat that `check_text_threat` has accepted."""
    ATTACKS.import_package("unswayed.attacks.text")
    VERIFIERS.import_package("unswayed.verifiers.text")
    table = data.table
    rule = WordRule(threat.add, model.tokenizer)
    _warn_of_idle_entries(threat, rule, model)

    def samples_of(X: csr_matrix) -> list[TextSample]:
        return [data.samples[column] for column in X.indices]

    def run_engine(
        target: TargetModel, rows: IndexArray, encoded: csr_matrix, tracker: AuditTracker
    ) -> None:
        benign_first = np.argsort(table.y != 0, kind="stable")[:_MAX_CORPUS_TEXTS]
        corpus = [sample.text for sample in samples_of(encoded[benign_first])]
        problem = TextProblem(model, rule, samples_of(encoded[rows]), corpus, seed % 2**64)
        methods = Methods.registered_for(TextProblem)
        Engine(problem, tracker, methods, shows_progress=True).run_all_stages()

    converted = model.linear or model.trees
    is_hashed = converted is not None and converted.counter.vocabulary is None
    on_table = TargetModel(
        title=model.title,
        encoder=FeatureEncoder(Threat(), table.names, table.names),
        predict=lambda X: model.predict(samples_of(X)),
        score=lambda X: model.score(samples_of(X)),
        margin=model.margin,
        is_verifiable=model.is_verifiable,
        notes=(*model.notes, _ONLY_APPENDING, *[_ANY_BUCKET] * (is_hashed and bool(rule.patterns))),
    )
    table_threat = TableThreat(
        rules=None, description=_describe(threat), size_limit_note="", run_engine=run_engine
    )
    report = audit_rows(on_table, table, table_threat, limits)
    for row in report.rows:
        if row.witness:  # Its steps have served to count repeated words, and only repeat `add`.
            row.witness = Witness(add=row.witness.add, remove=[])
    return report


def _warn_of_idle_entries(threat: Threat, rule: WordRule, model: TextTarget) -> None:
    """Warn of an empty threat, and of exceptions that the model's own spelling gets around."""
    if threat.add is None:
        warn("The threat is empty, so it lets an attacker change nothing.")
        return
    spelt_otherwise = [
        entry for entry in threat.add.exceptions if rule.allows(model.tokenizer.preprocess(entry))
    ]
    if spelt_otherwise:
        warn(
            f"In the threat's [add], `except` does not stop {format_list(spelt_otherwise)}. Spell "
            "each word as the model does once it has changed letter case and accents."
        )


def _describe(threat: Threat) -> str:
    if threat.add is None:
        return threat.describe()
    return (
        f"An attacker may {threat.add.describe('append').replace('any feature', 'any words', 1)}."
    )

"""The whole fit: hold out, normalise, train, cut, check, measure."""

import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unswayed.data.expected import ExpectedColumns
from unswayed.data.leakage import warn_of_label_among_features
from unswayed.data.table import Rows, Table, headers_of, merge_columns
from unswayed.errors import UnswayedError, warn
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.bundle import ModelBundle
from unswayed.models.config import DetectorConfig, Runtime
from unswayed.models.detector_model import DetectorModel, Submodel, canonicalizer_for
from unswayed.models.or_features import OrFeatures
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.results.detection import Source
from unswayed.results.training_history import History, InputProfile
from unswayed.threats import Threat
from unswayed.threats.lint import warn_of_unmatched_entries
from unswayed.threats.or_features import monotone_or_features
from unswayed.training.boosting import fit_free
from unswayed.training.drift import input_profile
from unswayed.training.holdout import labelled_rows, normal_forms, split, split_by_time
from unswayed.training.model_selection import CoreSelector
from unswayed.training.record import measure, sample_of, validation_scores
from unswayed.training.seen import remember
from unswayed.training.thresholds import (
    choose_thresholds,
    false_positives_by_submodel,
    supported_share,
    warn_if_too_few,
)
from unswayed.util.arrays import index_map
from unswayed.util.cluster import Cluster
from unswayed.util.extras import require_torch
from unswayed.verifiers.monotone import check_certificate

_MANY_FEATURES = 200_000


def fit_model(
    table: Table,
    validation: Table | None,
    threat: Threat,
    settings: DetectorConfig,
    runtime: Runtime | None = None,
) -> ModelBundle:
    return Training(table, validation, threat, settings).fit(runtime or Runtime())


class Training:
    """Rows that are split and normalised, ready for a fit."""

    def __init__(
        self,
        table: Table,
        validation: Table | None,
        threat: Threat,
        settings: DetectorConfig,
        by_time: bool = False,
        cluster: Cluster | None = None,
    ) -> None:
        self.threat, self.settings, self._cluster = threat, settings, cluster
        table = labelled_rows(table, "training")
        warn_of_unmatched_entries(threat, table.names)
        warn_of_label_among_features(table)
        self.source: Source = "given"
        if validation is not None:
            validation = labelled_rows(validation, "validation")
            _check_validation_columns(table, validation, threat)
        elif by_time:
            (table, validation), self.source = split_by_time(table, [3 / 4]), "later"
        else:
            table, validation, self.source = split(table, threat, settings.seed)
        self.table, self.validation = table, validation

        self._view = view = canonicalizer_for(settings.method, threat)
        forms = normal_forms(table, view, settings.min_count)
        _check_size(len(forms), settings.min_count)
        sets = monotone_or_features(threat, forms) if settings.method == "certified" else []
        forms = index_map(sorted(set(forms).union(*sets)))
        self._names = list(forms)
        self._unions = [[forms[group] for group in union] for union in sets]
        self._train: Rows = merge_columns(table, view.normal_form, forms), table.y
        self._check: Rows = merge_columns(validation, view.normal_form, forms), validation.y

    @cached_property
    def cores(self) -> CoreSelector:
        rows = [self._train, self._check]
        if self._unions:
            rows = [(OrFeatures(self._unions, len(self._names)).widen(X), y) for X, y in rows]
        freedom = AllowedDirections.from_normal_forms(self.threat, self._names, self._unions)
        return CoreSelector(
            rows[0], rows[1], self._names, self._unions, freedom, self.settings.fpr, self._cluster
        )

    @property
    def _vocabulary(self) -> list[str]:
        """A rare spelling stays if its group does: an audit must know that a swap leads to it."""
        if self.settings.min_count == 1:
            return self.table.names
        groups = set(map(self.threat.normal_form, self._names))
        return [name for name in self.table.names if self.threat.normal_form(name) in groups]

    @cached_property
    def validation_sizes(self) -> np.ndarray:
        return self._sizes(self.validation)

    def _sizes(self, table: Table) -> np.ndarray:
        """How many features each row has, known or not."""
        forms = normal_forms(table, self._view)
        sizes: np.ndarray = merge_columns(table, self._view.normal_form, forms).getnnz(axis=1)
        return sizes

    def fit(
        self, runtime: Runtime, files: Sequence[str] = (), validation_files: Sequence[str] = ()
    ) -> ModelBundle:
        settings, is_benign = self.settings, self.validation.y == 0
        benign_rows, share = int(is_benign.sum()), 1.0
        warn_if_too_few(settings.fpr, benign_rows, "validation")
        if settings.method == "certified":
            share = supported_share(settings.free_share, settings.fpr, benign_rows, "validation")
        alarms = false_positives_by_submodel(settings.fpr, share, benign_rows)

        fit_parts = self._fit_trees if settings.kind == "trees" else self._fit_networks
        parts, used = fit_parts(list(alarms), runtime)
        X, features = self._check[0][:, used], [self._names[column] for column in used]
        core, free = parts.get("core"), parts.get("free")
        scorer = DetectorModel(settings.method, self.threat, self._vocabulary, features, core, free)
        scores = {name: part.score(X[is_benign]) for name, part in parts.items()}
        scorer = scorer.with_thresholds(choose_thresholds(scores, alarms))
        check_certificate(scorer)

        history = History(
            sample_of(self.table, files, self.source == "later"),
            sample_of(self.validation, validation_files, self.source == "later"),
            self._usual(),
            validation_scores(scorer, X[~is_benign]),
            remember([self.table] if self.source == "training" else [self.table, self.validation]),
        )
        rates = measure(scorer, (X, self.validation.y), self.source, len(self.table))
        return ModelBundle(scorer, settings, rates, history=history)

    def _fit_trees(
        self, wanted: list[str], runtime: Runtime
    ) -> tuple[dict[str, Submodel], list[int]]:
        """Each part, uncut, over only the features that some tree asks about; and those."""
        started = time.perf_counter()
        fitted = {}
        if "core" in wanted:
            fitted["core"] = self.cores.best(self.threat).trees
        if "free" in wanted:
            fitted["free"] = fit_free(self._train, self._check, self._cluster)
        runtime.seconds += time.perf_counter() - started

        width = len(self._names)
        asked = {f for trees in fitted.values() for t in trees for f in t.nodes} - {LEAF}
        kept = {column: self._unions[column - width] for column in sorted(asked) if column >= width}
        used = sorted(asked.difference(kept).union(*kept.values()))
        parts = {}
        for part, trees in fitted.items():
            members = [np.searchsorted(used, u).tolist() for u in kept.values() if part == "core"]
            columns = [*used, *kept][: len(used) + len(members)]
            model = TreeEnsemble(_renumbered(trees, columns), len(columns))
            parts[part] = Submodel(model, 0.0, OrFeatures(members, len(used)) if members else None)
            if not model.conditions.nnz:
                warn(f"The {part} part found no feature that it may use, so it flags nothing.")
        return parts, used

    def _fit_networks(
        self, wanted: list[str], runtime: Runtime
    ) -> tuple[dict[str, Submodel], list[int]]:
        require_torch()
        from unswayed.training.networks import fit_network

        names, cores, parts = self._names, self.cores, {}
        for part in wanted:
            rows = (cores.train, cores.validation) if part == "core" else (self._train, self._check)
            network = fit_network(
                part, *rows, self.threat, names, cores.freedom, self.settings, runtime
            )
            read = OrFeatures(self._unions, len(names)) if self._unions and part == "core" else None
            parts[part] = Submodel(network, 0.0, read)
        return parts, list(range(len(names)))

    def _usual(self) -> InputProfile:
        sizes, known = self.validation_sizes, np.diff(self._check[0].indptr)
        is_whole = self.settings.min_count == 1
        trained = np.diff(self._train[0].indptr) if is_whole else self._sizes(self.table)
        every_size = np.concatenate([trained, sizes])
        return input_profile(every_size, 1 - known[sizes > 0] / sizes[sizes > 0])


def _check_validation_columns(table: Table, validation: Table, threat: Threat) -> None:
    """A column that the validation rows lack would set the cut-off on the wrong scores."""
    for header in headers_of(validation):
        expected = ExpectedColumns(table.names, normal_forms(table, threat), threat.normal_form)
        expected.check(header, allow_missing=True)


def _check_size(features: int, min_count: int) -> None:
    if min_count > 1 and not features:
        raise UnswayedError(f"No feature is in {min_count:,} training rows. Lower --min-count.")
    if min_count == 1 and features > _MANY_FEATURES:
        warn(
            f"The rows hold {features:,} features, and the model will list them all. "
            "--min-count 5 leaves out the rare ones."
        )


def _renumbered(trees: list[Tree], used: list[int]) -> list[Tree]:
    number = {old: new for new, old in enumerate(used)} | {LEAF: LEAF}
    return [Tree([number[feature] for feature in tree.nodes], tree.leaves) for tree in trees]

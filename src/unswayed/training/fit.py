"""Train a detector on a labelled table.

The steps are: hold out validation samples, normalise the feature names, fit the submodels, choose
their thresholds, check the certificate, and measure the error rates.

A detector has up to two submodels. "core" is the certified one, which only the method `certified`
has. "free" is an ordinary model without a guarantee.
"""

import time
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from unswayed.data.binary import check_has_only_bits
from unswayed.data.expected import ExpectedColumns
from unswayed.data.idle_rules import warn_of_idle_rules
from unswayed.data.leakage import warn_of_label_among_features
from unswayed.data.table import Table, merge_columns, table_headers
from unswayed.models.bundle import ModelBundle
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel, Submodel, canonicalizer_for
from unswayed.results.detection import ValidationSource
from unswayed.results.training_history import History, InputProfile
from unswayed.threats import Threat
from unswayed.threats.lint import warn_of_unmatched_entries
from unswayed.training.domains import fit_domains
from unswayed.training.drift import input_profile
from unswayed.training.measurements import measure_rates, summarize_dataset, validation_scores
from unswayed.training.preprocessing import (
    TrainingMatrices,
    labelled_rows,
    normal_form_matrix,
    normal_forms,
)
from unswayed.training.runtime import Runtime
from unswayed.training.seen_rows import fingerprints_by_class
from unswayed.training.splits import VALIDATION_SHARE, split_by_time, split_for_validation
from unswayed.training.thresholds import (
    choose_thresholds,
    false_positives_by_submodel,
    supported_free_share,
    warn_if_too_few,
)
from unswayed.training.trees.boosting import fit_unconstrained_trees
from unswayed.training.trees.model_selection import CoreSelector
from unswayed.training.trees.pruning import prune_unused_features, warn_of_constant_submodels
from unswayed.training.trees.value_selection import ValueFitter
from unswayed.util.cluster import Cluster
from unswayed.util.extras import require_torch
from unswayed.verifiers.monotone import check_certificate

_TREES_ADVICE = "Trees read values, with the method certified, natural or normalized."


def fit_model(
    table: Table,
    validation: Table | None,
    threat: Threat,
    config: DetectorConfig,
    runtime: Runtime | None = None,
    numeric: Collection[str] = (),
) -> ModelBundle:
    """Train a detector. Without `validation`, a quarter of `table` is held out."""
    return DetectorTrainer(table, validation, threat, config, numeric=numeric).fit(
        runtime or Runtime()
    )


class DetectorTrainer:
    """Trains one detector. The constructor splits and normalises the data, and `fit` does the rest.

    The object keeps the data, so that a report can afterwards fit certified submodels for other
    budgets on the same split.

    Without `validation`, a quarter of `table` is held out: the latest samples if `by_time` is set,
    and otherwise random ones. With a `cluster`, trees are fitted on its Dask workers. `numeric`
    holds the names and patterns of features that are numeric even if the data has only 0 and 1.
    """

    def __init__(
        self,
        table: Table,
        validation: Table | None,
        threat: Threat,
        config: DetectorConfig,
        by_time: bool = False,
        cluster: Cluster | None = None,
        numeric: Collection[str] = (),
    ) -> None:
        table = labelled_rows(table, "training")
        warn_of_unmatched_entries(threat, table.names)
        warn_of_label_among_features(table)
        if validation is not None:
            validation = labelled_rows(validation, "validation")
            _check_validation_columns(table, validation, threat)
        tables = [table] if validation is None else [table, validation]
        if config.kind == "mlp":
            for each in tables:
                check_has_only_bits(each, threat, "A network", numeric, _TREES_ADVICE)
        self.domains = fit_domains(tables, threat, numeric)
        warn_of_idle_rules(threat, table, self.domains)
        self.is_on_values = bool(self.domains or threat.change)
        source: ValidationSource
        if validation is not None:
            source = "given"
        elif by_time:
            table, validation = split_by_time(table, [1 - VALIDATION_SHARE])
            source = "later"
        else:
            table, validation, source = split_for_validation(table, threat, config.seed)

        self.threat = threat
        self.config = config
        self.table = table
        self.validation = validation
        self.source: ValidationSource = source
        self._cluster = cluster
        self._matrices = TrainingMatrices.from_tables(
            table, validation, threat, config, self.domains
        )

    @cached_property
    def value_fitter(self) -> ValueFitter:
        """The object that fits all the trees, if `is_on_values`."""
        return ValueFitter(
            self._matrices, self.table, self.validation, self.domains, self.config, self._cluster
        )

    @cached_property
    def core_selector(self) -> CoreSelector:
        """The object that fits tree ensembles for the certified submodel on this data."""
        matrices = self._matrices
        return CoreSelector(
            train=matrices.with_or_features(matrices.train),
            validation=matrices.with_or_features(matrices.validation),
            features=matrices.features,
            or_features=matrices.or_features,
            directions=matrices.allowed_directions(self.threat),
            fpr=self.config.fpr,
            cluster=self._cluster,
        )

    @cached_property
    def validation_sizes(self) -> np.ndarray:
        """The number of features of each validation sample, known to the model or not."""
        return self._sample_sizes(self.validation)

    def fit(
        self, runtime: Runtime, files: Sequence[str] = (), validation_files: Sequence[str] = ()
    ) -> ModelBundle:
        """Train the detector. The file names are only recorded in its history.

        Raises UnswayedError if the certificate does not hold for the fitted model.
        """
        is_benign = self.validation.y == 0
        false_positives = self._allowed_false_positives(int(is_benign.sum()))

        fit_submodels = self._fit_on_values if self.is_on_values else self._fit_on_bits
        model = fit_submodels(list(false_positives), runtime)
        warn_of_constant_submodels(model.named_submodels)

        benign_scores = model.submodel_scores(model.encode(self.validation)[is_benign])
        model = model.with_thresholds(choose_thresholds(benign_scores, false_positives))
        check_certificate(model)

        with_period = self.source == "later"
        tables = [self.table] if self.source == "training" else [self.table, self.validation]
        history = History(
            training=summarize_dataset(self.table, files, with_period),
            validation=summarize_dataset(self.validation, validation_files, with_period),
            usual=self._input_profile(),
            malware=validation_scores(model, self.validation[~is_benign]),
            seen=fingerprints_by_class(tables),
        )
        rates = measure_rates(model, self.validation, self.source, len(self.table))
        return ModelBundle(model=model, config=self.config, validation=rates, history=history)

    def _allowed_false_positives(self, n_benign: int) -> dict[str, int]:
        """Decide which submodels to fit, and how many benign validation samples each may flag."""
        config = self.config
        warn_if_too_few(config.fpr, n_benign, "validation")
        if config.method == "certified":
            free_share = supported_free_share(config.free_share, config.fpr, n_benign, "validation")
        else:
            free_share = 1.0
        return false_positives_by_submodel(config.fpr, free_share, n_benign)

    def _fit_on_bits(self, names: list[str], runtime: Runtime) -> DetectorModel:
        """Fit the named submodels on 0/1 features. Their thresholds are yet to be set."""
        fit_submodels = {"trees": self._fit_trees, "mlp": self._fit_networks}[self.config.kind]
        submodels, columns = fit_submodels(names, runtime)
        return DetectorModel(
            method=self.config.method,
            threat=self.threat,
            vocabulary=self._vocabulary(),
            features=[self._matrices.features[column] for column in columns],
            core=submodels.get("core"),
            free=submodels.get("free"),
        )

    def _fit_on_values(self, names: list[str], runtime: Runtime) -> DetectorModel:
        """Fit the named submodels on a mixed table. Their thresholds are yet to be set."""
        fitter = self.value_fitter
        started = time.perf_counter()
        trees = {
            name: fitter.best_core(self.threat) if name == "core" else fitter.free_trees()
            for name in names
        }
        runtime.seconds += time.perf_counter() - started
        return fitter.assemble(trees, self.threat, self._vocabulary())

    def _fit_trees(
        self, names: list[str], runtime: Runtime
    ) -> tuple[dict[str, Submodel], list[int]]:
        """Fit the named submodels as trees. Return them, and the columns that they read."""
        matrices = self._matrices
        started = time.perf_counter()
        trees = {}
        if "core" in names:
            trees["core"] = self.core_selector.best(self.threat).trees
        if "free" in names:
            trees["free"] = fit_unconstrained_trees(
                matrices.train, matrices.validation, self._cluster
            )
        runtime.seconds += time.perf_counter() - started
        return prune_unused_features(trees, len(matrices.features), matrices.or_features)

    def _fit_networks(
        self, names: list[str], runtime: Runtime
    ) -> tuple[dict[str, Submodel], list[int]]:
        """Fit the named submodels as networks. Return them, and the columns that they read."""
        require_torch()
        from unswayed.training.neural.discrete.fit import fit_network

        submodels = {
            name: fit_network(name, self._matrices, self.threat, self.config, runtime)
            for name in names
        }
        return submodels, list(range(len(self._matrices.features)))

    def _vocabulary(self) -> list[str]:
        """Return the training table's feature names that the model file lists.

        Under a minimum count, a rare alias stays if its swap group does, because an audit must
        know that a swap can lead to it.
        """
        if self.config.min_count == 1:
            return self.table.names
        groups = set(map(self.threat.normal_form, [*self._matrices.features, *self.domains]))
        return [name for name in self.table.names if self.threat.normal_form(name) in groups]

    def _input_profile(self) -> InputProfile:
        """Summarise how large samples are, and what share of a new sample's features is unknown."""
        X_train, _ = self._matrices.train
        X_validation, _ = self._matrices.validation
        if self.domains:
            canonicalizer = canonicalizer_for(self.config.method, self.threat)
            known = normal_forms(self.table, canonicalizer, self.config.min_count)
            X_validation = merge_columns(self.validation, canonicalizer.normal_form, known)
        if self.config.min_count == 1 and not self.domains:
            train_sizes = np.diff(X_train.indptr)  # The matrix lacks none of the features.
        else:
            train_sizes = self._sample_sizes(self.table)
        sizes = self.validation_sizes
        n_known = np.diff(X_validation.indptr)
        unknown_shares = 1 - n_known[sizes > 0] / sizes[sizes > 0]
        return input_profile(np.concatenate([train_sizes, sizes]), unknown_shares)

    def _sample_sizes(self, table: Table) -> np.ndarray:
        """Count the normal forms of each sample, including those that the model lacks."""
        canonicalizer = canonicalizer_for(self.config.method, self.threat)
        sizes: np.ndarray = normal_form_matrix(table, canonicalizer).getnnz(axis=1)
        return sizes


def _check_validation_columns(table: Table, validation: Table, threat: Threat) -> None:
    """Compare the columns of each validation file with those of the training data.

    If the validation data lacked a column, the thresholds would be set on the wrong scores.
    """
    for header in table_headers(validation):
        expected = ExpectedColumns(table.names, normal_forms(table, threat), threat.normal_form)
        expected.check(header, allow_missing=True)

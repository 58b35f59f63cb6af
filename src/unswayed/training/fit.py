"""Train a detector on a labelled table.

The steps are: hold out validation samples, normalise the feature names, fit the submodels, choose
their thresholds, check the certificate, and measure the error rates.

A detector has up to two submodels. "core" is the certified one, which only the method `certified`
has. "free" is an ordinary model without a guarantee.
"""

import time
from collections.abc import Collection, Sequence
from functools import cached_property, partial

import numpy as np

from unswayed.data.binary import check_has_only_bits
from unswayed.data.expected import ExpectedColumns
from unswayed.data.idle_rules import warn_of_idle_rules
from unswayed.data.labels import CLASSES
from unswayed.data.leakage import class_sums, warn_of_label_among_features, warn_of_label_copies
from unswayed.data.table import LabelledMatrix, Table
from unswayed.models.bundle import ModelBundle
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel, canonicalizer_for
from unswayed.results.detection import ValidationSource
from unswayed.results.training_history import Fingerprints, History, InputProfile
from unswayed.threats import Threat
from unswayed.threats.domains import Domains
from unswayed.threats.lint import warn_of_unmatched_entries
from unswayed.training.domains import fit_domains
from unswayed.training.drift import input_profile
from unswayed.training.measurements import (
    RawScores,
    measure_rates,
    summarize_dataset,
    validation_scores,
)
from unswayed.training.preprocessing import (
    TrainingMatrices,
    count_normal_forms,
    labelled_rows,
    normal_forms,
)
from unswayed.training.runtime import Runtime
from unswayed.training.sample_kinds import (
    record_of_intended_kind,
    rows_of_one_kind,
    unreproduced_names,
)
from unswayed.training.seen_rows import fingerprints_by_class, fingerprints_of
from unswayed.training.sharded_table import ShardedTable, as_sharded
from unswayed.training.splits import VALIDATION_SHARE, split_by_time, split_for_validation
from unswayed.training.thresholds import (
    choose_thresholds,
    false_positives_by_submodel,
    supported_free_share,
    warn_if_too_few,
)
from unswayed.training.trees.bit_selection import BitFitter
from unswayed.training.trees.pruning import warn_of_constant_submodels
from unswayed.training.trees.value_selection import ValueFitter
from unswayed.util.arrays import FloatArray, index_map
from unswayed.util.cluster import Cluster
from unswayed.util.extras import require_torch
from unswayed.util.shards import Shards, reduce_rows
from unswayed.verifiers.monotone import check_certificate

_TREES_ADVICE = "Trees read values, with the method certified, natural or normalized."


def fit_model(
    table: Table,
    validation: Table | None,
    threat: Threat,
    config: DetectorConfig,
    runtime: Runtime | None = None,
    numeric: Collection[str] = (),
    kind: str | None = None,
) -> ModelBundle:
    """Train a detector. Without `validation`, a quarter of `table` is held out."""
    trainer = DetectorTrainer(table, validation, threat, config, numeric=numeric, kind=kind)
    return trainer.fit(runtime or Runtime())


class DetectorTrainer:
    """Trains one detector. The constructor splits and normalises the data, and `fit` does the rest.

    The object keeps the data, so that a report can afterwards fit certified submodels for other
    budgets on the same split.

    Without `validation`, a quarter of `table` is held out: the latest samples if `by_time` is set,
    and otherwise random ones. `numeric` holds the names and patterns of features that are numeric
    even if the data has only 0 and 1. `kind` names the extractor whose rows to use, if there are
    several. Features of other rows that it cannot reproduce are left out.

    With a `cluster`, trees and linear models are fitted on its Dask workers. The tables may be
    there already if they hold only 0/1 features, and nothing is declared or changed as a number.
    """

    def __init__(
        self,
        table: Table | ShardedTable,
        validation: Table | ShardedTable | None,
        threat: Threat,
        config: DetectorConfig,
        by_time: bool = False,
        cluster: Cluster | None = None,
        numeric: Collection[str] = (),
        kind: str | None = None,
    ) -> None:
        table, self._extractor = rows_of_one_kind(as_sharded(table), kind, "training")
        table = labelled_rows(table, "training")
        kind = self._extractor.partition("/")[0] if self._extractor else kind
        self._kind = kind
        self._left_out = unreproduced_names(table, kind)
        warn_of_unmatched_entries(threat, table.names)
        _warn_of_leakage(table)
        if validation is not None:
            validation = rows_of_one_kind(as_sharded(validation), kind, "validation").table
            validation = labelled_rows(validation, "validation")
            _check_validation_columns(table, validation, threat)
        self.domains: Domains = {}
        if table.is_local:
            tables = [table.whole] if validation is None else [table.whole, validation.whole]
            if config.kind == "mlp":
                for each in tables:
                    check_has_only_bits(each, threat, "A network", numeric, _TREES_ADVICE)
            self.domains = fit_domains(tables, threat, numeric)
            warn_of_idle_rules(threat, table.whole, self.domains)
        self.is_on_values = bool(self.domains or threat.change)
        if cluster is not None and not self.is_on_values:
            table = table.spread(cluster)
            validation = None if validation is None else validation.spread(cluster)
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
        self._canonicalizer = canonicalizer_for(config.method, threat)
        self._matrices = TrainingMatrices.from_tables(
            table, validation, threat, config, self.domains, self._left_out
        )

    @cached_property
    def tree_fitter(self) -> BitFitter | ValueFitter:
        """The object that fits all the trees."""
        if not self.is_on_values:
            return BitFitter(self._matrices, self.config)
        train, validation = self.table.whole, self.validation.whole
        return ValueFitter(
            self._matrices, train, validation, self.domains, self.config, self._cluster
        )

    @property
    def validation_sizes(self) -> np.ndarray:
        """The number of features of each validation sample, known to the model or not."""
        return np.concatenate(self._validation_sizes.gather())

    @cached_property
    def _validation_sizes(self) -> Shards[np.ndarray]:
        return self._sample_sizes(self.validation)

    def fit(
        self, runtime: Runtime, files: Sequence[str] = (), validation_files: Sequence[str] = ()
    ) -> ModelBundle:
        """Train the detector. The file names are only recorded in its history.

        Raises UnswayedError if the certificate does not hold for the fitted model.
        """
        false_positives = self._allowed_false_positives(int(np.sum(self.validation.y == 0)))

        fit_submodels = self._fit_networks if self.config.kind == "mlp" else self._fit_trees
        model = fit_submodels(list(false_positives), runtime)
        warn_of_constant_submodels(model.named_submodels)

        scores = RawScores.from_table(model, self.validation)
        benign_scores = scores.of_class(0).by_submodel
        model = model.with_thresholds(choose_thresholds(benign_scores, false_positives))
        check_certificate(model)

        with_period = self.source == "later"
        tables = [self.table] if self.source == "training" else [self.table, self.validation]
        history = History(
            training=summarize_dataset(self.table, files, with_period),
            validation=summarize_dataset(self.validation, validation_files, with_period),
            usual=self._input_profile(),
            malware=validation_scores(scores.of_class(1)),
            seen=reduce_rows(
                partial(_fingerprints_to_store, np.concatenate([table.y for table in tables])),
                *(table.shards.derive(fingerprints_of) for table in tables),
            ),
        )
        rates = measure_rates(model, scores, self.source, len(self.table))
        return ModelBundle(
            model=model,
            config=self.config,
            validation=rates,
            history=history,
            extractor=self._extractor or record_of_intended_kind(model, self._kind),
        )

    def _allowed_false_positives(self, n_benign: int) -> dict[str, int]:
        """Decide which submodels to fit, and how many benign validation samples each may flag."""
        config = self.config
        warn_if_too_few(config.fpr, n_benign, "validation")
        if config.method == "certified":
            free_share = supported_free_share(config.free_share, config.fpr, n_benign, "validation")
        else:
            free_share = 1.0
        return false_positives_by_submodel(config.fpr, free_share, n_benign)

    def _fit_trees(self, names: list[str], runtime: Runtime) -> DetectorModel:
        """Fit the named submodels as trees. Their thresholds are yet to be set."""
        started = time.perf_counter()
        fitter = self.tree_fitter
        trees = {
            name: fitter.best_core(self.threat) if name == "core" else fitter.free_trees()
            for name in names
        }
        runtime.seconds += time.perf_counter() - started
        return fitter.assemble(trees, self.threat, self._vocabulary())

    def _fit_networks(self, names: list[str], runtime: Runtime) -> DetectorModel:
        """Fit the named submodels as networks. Their thresholds are yet to be set."""
        require_torch()
        from unswayed.training.neural.discrete.fit import fit_network

        submodels = {
            name: fit_network(name, self._matrices, self.threat, self.config, runtime)
            for name in names
        }
        return DetectorModel(
            method=self.config.method,
            threat=self.threat,
            vocabulary=self._vocabulary(),
            features=self._matrices.features,
            core=submodels.get("core"),
            free=submodels.get("free"),
        )

    def _vocabulary(self) -> list[str]:
        """Return the training table's feature names that the model file lists.

        Under a minimum count, a rare alias stays if its swap group does, because an audit must
        know that a swap can lead to it.
        """
        if self.config.min_count == 1 and not self._left_out:
            return self.table.names
        groups = set(map(self.threat.normal_form, [*self._matrices.features, *self.domains]))
        return [name for name in self.table.names if self.threat.normal_form(name) in groups]

    def _input_profile(self) -> InputProfile:
        """Summarise how large samples are, and what share of a new sample's features is unknown."""
        matrices = self._matrices
        if self.domains:
            known = normal_forms(self.table, self._canonicalizer, self.config.min_count)
            count_known = partial(count_normal_forms, self._canonicalizer, columns=known)
            n_known = self.validation.shards.derive(count_known)
        else:
            n_known = matrices.validation.derive(_row_sizes)
        if self.config.min_count == 1 and not self.domains and not self._left_out:
            # The matrix lacks none of the features.
            train_sizes = matrices.train.derive(_row_sizes)
        else:
            train_sizes = self._sample_sizes(self.table)
        return reduce_rows(_profile_of_sizes, train_sizes, self._validation_sizes, n_known)

    def _sample_sizes(self, table: ShardedTable) -> Shards[np.ndarray]:
        """Count the normal forms of each sample, including those that the model lacks."""
        return table.shards.derive(partial(count_normal_forms, self._canonicalizer))


def _profile_of_sizes(
    train: np.ndarray, validation: np.ndarray, n_known: np.ndarray
) -> InputProfile:
    unknown_shares = 1 - n_known[validation > 0] / validation[validation > 0]
    return input_profile(np.concatenate([train, validation]), unknown_shares)


def _fingerprints_to_store(
    labels: np.ndarray, *fingerprints: np.ndarray
) -> tuple[Fingerprints, Fingerprints]:
    return fingerprints_by_class(np.concatenate(fingerprints), labels)


def _row_sizes(rows: LabelledMatrix) -> np.ndarray:
    X, _ = rows
    sizes: np.ndarray = X.getnnz(axis=1)
    return sizes


def _warn_of_leakage(table: ShardedTable) -> None:
    """Warn of features that give the label away. On a cluster, all features are 0/1."""
    if table.is_local:
        warn_of_label_among_features(table.whole)
        return
    columns = index_map(table.names)
    sums = np.zeros((len(CLASSES), len(columns)))
    for names, shard_sums in table.shards.map(_named_class_sums):
        sums[:, [columns[name] for name in names]] += shard_sums
    warn_of_label_copies(table.names, sums, [int(np.sum(table.y == label)) for label in (0, 1)])


def _named_class_sums(table: Table) -> tuple[list[str], FloatArray]:
    return table.names, class_sums(table)


def _check_validation_columns(
    table: ShardedTable, validation: ShardedTable, threat: Threat
) -> None:
    """Compare the columns of each validation file with those of the training data.

    If the validation data lacked a column, the thresholds would be set on the wrong scores.
    """
    for header in validation.headers:
        expected = ExpectedColumns(table.names, normal_forms(table, threat), threat.normal_form)
        expected.check(header, allow_missing=True)

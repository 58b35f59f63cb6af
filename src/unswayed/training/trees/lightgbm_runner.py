"""Run LightGBM once, either in this process or on the workers of a Dask cluster.

Both ways stop early when the validation loss no longer improves, and report each finished tree to
a progress bar. What is fitted, and with which parameters, is decided in `boosting`.
"""

import io
import secrets
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.table import LabelledMatrix
from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray
from unswayed.util.cluster import Cluster
from unswayed.util.progress import ProgressCallback

EARLY_STOPPING_ROUNDS = 50
# How long one worker waits for another.
_PEER_TIMEOUT_MINUTES = 30


@dataclass(frozen=True)
class BoostingData:
    """Labelled samples, each with a weight and optionally a score from which boosting starts."""

    X: csr_matrix
    y: NDArray[np.int64]
    weights: FloatArray
    offsets: FloatArray | None

    @classmethod
    def from_rows(
        cls, rows: LabelledMatrix, benign_weight: float = 1, offsets: FloatArray | None = None
    ) -> "BoostingData":
        """Give malicious samples a weight of 1, and benign samples `benign_weight`."""
        X, y = rows
        return cls(X=X, y=y, weights=np.where(y, 1.0, benign_weight), offsets=offsets)

    def select_columns(self, columns: NDArray[np.intp]) -> "BoostingData":
        return replace(self, X=self.X[:, columns])

    def to_dataset(self, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        """Convert to LightGBM's type, with the bins and parameters of `reference` if given."""
        return lightgbm.Dataset(
            self.X,
            self.y,
            weight=self.weights,
            init_score=self.offsets,
            reference=reference,
            params=reference.get_params() if reference else None,
        )


def run_locally(
    parameters: dict[str, Any],
    train: BoostingData,
    validation: BoostingData,
    advance: ProgressCallback,
) -> lightgbm.Booster:
    """Fit a booster in this process."""
    callbacks: Any = [
        lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False),
        lambda _: advance(1),
    ]
    return lightgbm.train(
        parameters, train.to_dataset(), valid_sets=[validation.to_dataset()], callbacks=callbacks
    )


def run_on_cluster(
    cluster: Cluster,
    parameters: dict[str, Any],
    train: BoostingData,
    validation: BoostingData,
    advance: ProgressCallback,
) -> lightgbm.Booster:
    """Fit a booster with one shard of the training samples on each worker.

    Raises UnswayedError if LightGBM fails, as it does when a worker is lost.
    """
    workers = sorted(cluster.nthreads())[: len(train.y)]  # No shard may be empty.
    progress_topic = secrets.token_hex()
    # LightGBM's Dask interface takes the number of threads from each worker.
    parameters = {key: value for key, value in parameters.items() if key != "num_threads"}
    max_trees = parameters.pop("num_iterations")
    model = lightgbm.DaskLGBMRegressor(
        client=cluster, n_estimators=max_trees, time_out=_PEER_TIMEOUT_MINUTES, **parameters
    )
    X = _scatter_rows(cluster, workers, train.X)
    y = _scatter_rows(cluster, workers, train.y)
    weights = _scatter_rows(cluster, workers, train.weights)
    offsets = None if train.offsets is None else _scatter_rows(cluster, workers, train.offsets)
    callbacks = [
        cluster.scatter(_AddValidationSet(validation), broadcast=True, hash=False),
        lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False),
        partial(_report_tree, workers[0], progress_topic),
    ]
    cluster.subscribe_topic(progress_topic, lambda _: advance(1))
    try:
        # Hide LightGBM's remarks about ports and threads, which the user has not chosen.
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            model.fit(X, y, sample_weight=weights, init_score=offsets, callbacks=callbacks)
    except lightgbm.basic.LightGBMError as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise UnswayedError(
            f"LightGBM stopped on the cluster: {cause}. Its workers must all stay up, and reach "
            "each other on any port. No model was written."
        ) from error
    finally:
        cluster.unsubscribe_topic(progress_topic)
    return model.booster_


@dataclass(eq=False)  # LightGBM keeps its callbacks in a set, so they must be hashable.
class _AddValidationSet:
    """A LightGBM callback that gives a worker all validation samples before its first tree.

    Every worker then sees the same validation loss, so they all stop at the same tree.
    """

    validation: BoostingData
    before_iteration = True

    def __call__(self, env: Any) -> None:
        if env.iteration == env.begin_iteration:
            env.model.add_valid(self.validation.to_dataset(env.model.train_set), "validation")


def _report_tree(reporting_worker: str, topic: str, env: object) -> None:
    """Tell the client that a tree is finished. Every worker calls this, but only one reports."""
    from distributed import get_worker

    worker = get_worker()
    if worker.address == reporting_worker:
        worker.log_event(topic, None)


def _scatter_rows(cluster: Cluster, workers: list[str], values: Any) -> Any:
    """Return a Dask array with one shard of the rows on each worker.

    The rows are assigned round-robin, so that every shard of a sorted table is mixed.
    """
    import dask.array

    blocks = []
    for index, worker in enumerate(workers):
        shard = values[index :: len(workers)].copy()
        [future] = cluster.scatter([shard], workers=[worker], hash=False)
        blocks.append(dask.array.from_delayed(future, shard.shape, meta=shard[:0]))
    return dask.array.concatenate(blocks)

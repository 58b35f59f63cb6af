"""One run of LightGBM, in this process or on a cluster's workers."""

import io
import secrets
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray
from unswayed.util.cluster import Cluster
from unswayed.util.progress import Advance

PATIENCE = 50
_MINUTES_FOR_A_PEER = 30


class Weighted(NamedTuple):
    X: csr_matrix
    y: NDArray[np.int64]
    weight: FloatArray
    offset: FloatArray | None

    def dataset(self, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        given: Any = {"reference": reference, "params": reference.get_params()} if reference else {}
        return lightgbm.Dataset(self.X, self.y, weight=self.weight, init_score=self.offset, **given)


def boost_here(
    settings: dict[str, Any], train: Weighted, validation: Weighted, advance: Advance
) -> lightgbm.Booster:
    callbacks: Any = [lightgbm.early_stopping(PATIENCE, verbose=False), lambda _: advance(1)]
    return lightgbm.train(
        settings, train.dataset(), valid_sets=[validation.dataset()], callbacks=callbacks
    )


def boost_on(
    cluster: Cluster,
    settings: dict[str, Any],
    train: Weighted,
    validation: Weighted,
    advance: Advance,
) -> lightgbm.Booster:
    workers, topic = sorted(cluster.nthreads())[: len(train.y)], secrets.token_hex()
    own = {key: value for key, value in settings.items() if key != "num_threads"}
    model = lightgbm.DaskLGBMRegressor(
        client=cluster, n_estimators=own.pop("num_iterations"), time_out=_MINUTES_FOR_A_PEER, **own
    )
    X, y, weight, offset = (_dealt(cluster, workers, values) for values in train)
    callbacks = [
        cluster.scatter(_Validate(validation), broadcast=True, hash=False),
        lightgbm.early_stopping(PATIENCE, verbose=False),
        partial(_report, workers[0], topic),
    ]
    cluster.subscribe_topic(topic, lambda _: advance(1))
    try:
        # LightGBM talks of its ports and threads, which the user has not chosen.
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            model.fit(X, y, sample_weight=weight, init_score=offset, callbacks=callbacks)
    except lightgbm.basic.LightGBMError as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise UnswayedError(
            f"LightGBM stopped on the cluster: {cause}. Its workers must all stay up, and reach "
            "each other on any port. No model was written."
        ) from error
    finally:
        cluster.unsubscribe_topic(topic)
    return model.booster_


@dataclass
class _Validate:
    """Gives each worker all validation rows, so that all of them stop at the same tree."""

    rows: Weighted
    before_iteration = True
    __hash__ = object.__hash__

    def __call__(self, run: Any) -> None:
        if run.iteration == run.begin_iteration:
            run.model.add_valid(self.rows.dataset(run.model.train_set), "validation")


def _report(reporter: str, topic: str, _: object) -> None:
    from distributed import get_worker

    if (worker := get_worker()).address == reporter:
        worker.log_event(topic, None)


def _dealt(cluster: Cluster, workers: list[str], values: Any) -> Any:
    """A Dask array with the rows dealt out in turn, so that a sorted table is mixed."""
    import dask.array

    if values is None:
        return None
    blocks = []
    for first, worker in enumerate(workers):
        share = values[first :: len(workers)].copy()
        [future] = cluster.scatter([share], workers=[worker], hash=False)
        blocks.append(dask.array.from_delayed(future, share.shape, meta=share[:0]))
    return dask.array.concatenate(blocks)

"""Running an ONNX model with ONNX Runtime, which is imported only when it is needed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feed = Mapping[str, NDArray[Any]]
"""The value of each of a graph's inputs, with a row for each sample."""

_LOG_FATAL_ONLY = 4


class Runner:
    """A serialised model and its runtime session, in a form that can be pickled."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the session, which cannot be pickled and is made again on demand."""
        return type(self), (self.content,)

    def run(self, outputs: Sequence[str | None], feed: Feed) -> list[Any]:
        """Return the named outputs. The feed may hold inputs that the model does not have."""
        return list(self.session.run(outputs, {name: feed[name] for name in self._input_names}))

    @cached_property
    def session(self) -> Any:
        runtime = import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # so that sums are always added in the same order
        options.log_severity_level = _LOG_FATAL_ONLY
        # A fallback would print a banner, and then try the same provider again.
        return runtime.InferenceSession(
            self.content, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )

    @cached_property
    def _input_names(self) -> list[str]:
        return [value.name for value in self.session.get_inputs()]


def in_batches(feed: Feed, batch_size: int | None) -> Iterator[Feed]:
    """Split a feed for a graph that fixes its batch size. Repeated rows fill up the last batch."""
    if batch_size is None:
        yield feed
        return
    n_rows = len(next(iter(feed.values())))
    for start in range(0, n_rows, batch_size):
        rows = np.arange(start, start + batch_size) % n_rows
        yield {name: values[rows] for name, values in feed.items()}

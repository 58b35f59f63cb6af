"""`train` as one of the processes that torchrun starts."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from unswayed.errors import UnswayedError
from unswayed.models.config import Runtime


@contextmanager
def as_launched(output: Path, device: str, is_network: bool) -> Iterator[Runtime]:
    """Only the first process writes and speaks."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        yield Runtime.beside(output, device, writes=True)
        return
    if not is_network:
        raise UnswayedError("torchrun trains networks. Give --model mlp, or use --scheduler.")
    from unswayed.training.distributed import ProcessGroup, init_distributed

    with (
        init_distributed(device) as own,
        redirect_stdout(io.StringIO() if ProcessGroup.rank else sys.stdout),
    ):
        if ProcessGroup.rank:
            logging.getLogger("unswayed").setLevel(logging.ERROR)
            warnings.simplefilter("ignore")
        yield Runtime.beside(output, own, writes=not ProcessGroup.rank)

"""Support for running `unswayed train` as one of several processes that torchrun starts.

Every process runs the whole command on its own device. Only the first one writes files and prints,
so that the user sees one model and one set of messages.
"""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from unswayed.errors import UnswayedError
from unswayed.training.runtime import Runtime


@contextmanager
def training_runtime(output: Path, device: str, *, is_network: bool) -> Iterator[Runtime]:
    """Yield this process's device and checkpoint path, after joining torchrun's group if any."""
    if not _is_one_of_several_processes():
        yield Runtime.beside(output, device, writes=True)
        return
    if not is_network:
        raise UnswayedError(
            "torchrun can train only networks. Give --model mlp, or train trees on several "
            "machines with --scheduler."
        )
    from unswayed.training.neural.distributed import ProcessGroup, init_distributed

    with init_distributed(device) as local_device:
        if ProcessGroup.rank == 0:
            yield Runtime.beside(output, local_device, writes=True)
            return
        logging.getLogger("unswayed").setLevel(logging.ERROR)
        warnings.simplefilter("ignore")
        with redirect_stdout(io.StringIO()):
            yield Runtime.beside(output, local_device, writes=False)


def _is_one_of_several_processes() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"

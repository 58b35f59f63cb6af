"""A network's progress, kept after each epoch in a safetensors file."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from unswayed.errors import warn
from unswayed.util.files import atomic_write
from unswayed.util.progress import note


@dataclass
class State:
    epoch: int = 0
    seconds: float = 0
    best_loss: float = math.inf
    best_epoch: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    path: Path | None
    fingerprint: bytes
    """Of the rows and the settings. Progress on anything else is not resumed."""

    def save(self, module: nn.Module, optimizer: torch.optim.Optimizer, state: State) -> None:
        if self.path is None:
            return
        figures = [state.epoch, state.seconds, state.best_loss, state.best_epoch]
        run = {"fingerprint": self._mark, "figures": torch.tensor(figures, dtype=torch.float64)}
        sections = {"run": run, "module": module.state_dict(), "best": state.best}
        sections |= optimizer.state_dict()["state"]
        tensors = {
            f"{section}/{name}": torch.as_tensor(value).clone(memory_format=torch.contiguous_format)
            for section, values in sections.items()
            for name, value in values.items()
        }
        with atomic_write(self.path) as stream:
            stream.write(safetensors.torch.save(tensors))

    def restore(self, module: nn.Module, optimizer: torch.optim.Optimizer) -> State | None:
        if self.path is None or not self.path.exists():
            return None
        sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with suppress(safetensors.SafetensorError):
            for key, value in safetensors.torch.load(self.path.read_bytes()).items():
                section, _, name = key.partition("/")
                sections[section][name] = value.clone()
        if not self._mark.equal(sections["run"].get("fingerprint", self._mark[:0])):
            warn(f"{self.path} is damaged, or is of other rows or settings. Training starts anew.")
            return None
        epoch, seconds, best_loss, best_epoch = sections["run"]["figures"].tolist()
        module.load_state_dict(sections["module"])
        moments = {int(key): values for key, values in sections.items() if key.isdecimal()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        note(f"Resuming after epoch {epoch:.0f}, from {self.path}.")
        return State(int(epoch), seconds, best_loss, int(best_epoch), sections["best"])

    @property
    def _mark(self) -> Tensor:
        return torch.tensor(list(self.fingerprint), dtype=torch.uint8)

"""The circumstances of one training run, which the model file does not record."""

from dataclasses import dataclass
from pathlib import Path

from unswayed.util.files import is_stream


@dataclass
class Runtime:
    """Where a model trains and keeps its checkpoints, and how long the training has taken."""

    device: str = "auto"
    checkpoint: Path | None = None
    """The path that checkpoint files are named after, or None to keep no checkpoints."""
    writes: bool = True
    """Whether this process writes the outputs. Under torchrun, only the first process does."""
    seconds: float = 0
    """Training adds its duration to this, including any time spent before an interruption."""

    @classmethod
    def beside(cls, output: Path, device: str, writes: bool) -> "Runtime":
        """Keep checkpoints beside the output file, or none if the output is a stream."""
        return cls(device=device, checkpoint=None if is_stream(output) else output, writes=writes)

    def checkpoint_of(self, submodel: str) -> Path | None:
        """Return the path of the checkpoint for the submodel "core" or "free"."""
        if not self.checkpoint:
            return None
        return Path(f"{self.checkpoint}.{submodel}.checkpoint")

    def discard_checkpoints(self) -> None:
        """Delete the checkpoints. Call this once the finished model is safe."""
        for submodel in ("core", "free"):
            if path := self.checkpoint_of(submodel):
                path.unlink(missing_ok=True)

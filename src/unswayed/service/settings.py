"""The options of a service, and the limits that have no option."""

from dataclasses import dataclass
from pathlib import Path

MAX_ROWS_PER_REQUEST = 100_000
MAX_NAME_LENGTH = 1024
MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 512
BODIES_IN_MEMORY = 8
"""All bodies together may take the memory of this many bodies of the largest size."""

_MAX_HEAD_SECONDS = 10


@dataclass(frozen=True)
class Settings:
    """The options of `unswayed serve`, whose help explains them."""

    model: Path
    host: str
    port: int
    token_file: Path | None
    max_body_bytes: int
    max_queue: int
    timeout: float
    """The seconds that each step of a request may take: arriving, waiting and being scanned."""
    jobs: int
    explain: bool
    text_column: str | None
    trusted_signers: Path | None

    @property
    def head_timeout(self) -> float:
        """The seconds in which a client must send a request's headers."""
        return min(self.timeout, _MAX_HEAD_SECONDS)

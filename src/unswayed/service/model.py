"""The model that a service answers with, together with the digest of the file that it came from."""

import hashlib
from dataclasses import dataclass

import msgspec

from unswayed.data.row_batch import RowBatch
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError
from unswayed.modelfile import model_from_bytes
from unswayed.results.detection import Verdict
from unswayed.results.info import DetectorInfo
from unswayed.scan_setup import ScanSetup
from unswayed.service.settings import Settings
from unswayed.training.drift import RecentDrift
from unswayed.util.files import read_error
from unswayed.util.json_encoding import compact_json
from unswayed.util.limits import MAX_MODEL_BYTES, check_file_size
from unswayed.workflows.info import describe_detector


class ModelDescription(DetectorInfo, frozen=True, tag="relation"):
    """What `unswayed info --json` says of the model, and the SHA-256 digest of its file."""

    sha256: str


@dataclass(frozen=True)
class ServedModel:
    """One model as it was loaded. A reload creates another, with a new record of drift."""

    sha256: str
    description: bytes
    """Its `ModelDescription`, in JSON."""
    setup: ScanSetup
    drift: RecentDrift

    @classmethod
    def load(cls, settings: Settings) -> "ServedModel":
        """Open and check the model file and any trusted signers, or raise UnswayedError."""
        path = settings.model
        try:
            check_file_size(path, MAX_MODEL_BYTES, "a model")
            if path.exists() and not path.is_file():  # Reading a pipe could wait for ever.
                raise UnswayedError(f"{path}: this is not a file. Give a model file.")
            content = path.read_bytes()  # It is read once, since it may be replaced at any time.
        except OSError as error:
            raise read_error(path, error) from error
        bundle = model_from_bytes(content, str(path))
        sha256 = hashlib.sha256(content).hexdigest()
        info = msgspec.structs.asdict(describe_detector(bundle))
        setup = ScanSetup(
            bundle,
            explain=settings.explain,
            trusted_signers=settings.trusted_signers,
            text_column=settings.text_column,
        )
        # The trees are prepared when they first score a row, which no request should wait for.
        setup.scan_batch(RowBatch.from_rows([Row(id="", features=[])]))
        return cls(
            sha256=sha256,
            description=compact_json(ModelDescription(**info, sha256=sha256)) + b"\n",
            setup=setup,
            drift=RecentDrift(bundle),
        )

    def scan_batch(self, batch: RowBatch) -> list[Verdict]:
        """Return the verdicts of a batch, and note the rows that were judged for their drift."""
        verdicts = self.setup.scan_batch(batch)
        judged = [index for index, each in enumerate(verdicts) if each.verdict != "unreadable"]
        self.drift.observe_batch(batch, judged)
        return verdicts

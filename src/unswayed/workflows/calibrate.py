"""The `calibrate` command: write a copy of a model with thresholds set on the user's benign files.

This module handles the files. `scanner.calibrate_on_rows` does the calibration.
"""

from collections.abc import Sequence
from pathlib import Path

from unswayed.data.options import ReadOptions
from unswayed.extractors.inputs import read_inputs
from unswayed.extractors.outputs import check_output
from unswayed.modelfile import read_model, write_model
from unswayed.scanner import CalibrationResult, calibrate_on_rows
from unswayed.util.files import base_names
from unswayed.workflows.scan import warn_if_binarized


def calibrate(
    model_path: Path,
    benign_paths: Sequence[Path],
    output: Path,
    *,
    fpr: float,
    confidence: float | None,
    options: ReadOptions,
    jobs: int | None,
) -> CalibrationResult:
    """Calibrate a model file on benign programs, folders and tables, and write it to `output`."""
    check_output(output, [model_path, *benign_paths, *options.files])
    # An input that is named twice is read once, or its samples would count twice.
    distinct_paths = list({path.resolve(): path for path in benign_paths}.values())
    bundle = read_model(model_path)
    warn_if_binarized(bundle.model, options)
    rows = read_inputs(distinct_paths, options, jobs, [bundle.model.expected_columns])
    result = calibrate_on_rows(bundle, rows, fpr, confidence, files=base_names(distinct_paths))
    write_model(result.bundle, output)
    return result

"""Opening CatBoost's binary and JSON files, which may be damaged or hostile."""

import re
import subprocess
import sys
from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import Any

from unswayed.adapters.libraries.catboost.dump import SIGNATURE, CatBoostDump
from unswayed.adapters.model_files import signature
from unswayed.errors import UnsupportedModelError
from unswayed.util.extras import require_extra
from unswayed.util.limits import check_nesting

_TRIAL_SECONDS = 120
# CatBoost follows the indices in a file without checking them, so another process opens it first.
_TRIAL = """
import sys, catboost
model = catboost.CatBoost().load_model(sys.argv[1], format=sys.argv[2])
model._serialize_model()
if not model.get_embedding_feature_indices():
    model.predict([["1"] * len(model.feature_names_)], thread_count=1)
"""
_ERROR_PREFIX = re.compile(r"^[\w.]+: (\S+:\d+: )?")


def load_model(path: Path, header: bytes) -> Any | None:
    """Return the model in a file, or None if CatBoost did not save it.

    A classifier comes as a CatBoostClassifier, and any other model as a CatBoostRegressor.
    """
    if header.startswith(SIGNATURE):
        file_format = "cbm"
    elif signature(header).startswith(b"{") and _is_catboost_json(path):
        file_format = "json"
    else:
        return None
    require_extra("catboost", "CatBoost's model files", "catboost")
    _try_in_another_process(path, file_format)
    import catboost

    model = catboost.CatBoost().load_model(str(path), format=file_format)
    # These refuse damage on the branches and for the categories that the trial did not meet.
    dump = CatBoostDump(model)
    dump.check_statistics()
    with suppress(UnsupportedModelError):
        dump.to_trees(sign=1)
    has_classes = len(model.classes_) > 0
    estimator = catboost.CatBoostClassifier() if has_classes else catboost.CatBoostRegressor()
    return estimator.load_model(str(path), format=file_format)


def _is_catboost_json(path: Path) -> bool:
    content = path.read_bytes().removeprefix(BOM_UTF8)
    if not re.search(rb'"features_info"\s*:\s*{', content):
        return False
    check_nesting(content.decode(), path)
    return True


def _try_in_another_process(path: Path, file_format: str) -> None:
    """Raise ValueError unless CatBoost can open the file and score a sample."""
    # With -P, no module is imported from the current directory.
    command = [sys.executable, "-P", "-c", _TRIAL, str(path), file_format]
    try:
        trial = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"it was not read within {_TRIAL_SECONDS} seconds") from None
    if trial.returncode == 1 and trial.stderr.strip():  # an exception in Python
        raise ValueError(_ERROR_PREFIX.sub("", trial.stderr.strip().splitlines()[-1]))
    if trial.returncode:
        raise ValueError("it is damaged, and reading it crashes the library")

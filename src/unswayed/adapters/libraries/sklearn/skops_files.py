"""Loading a skops file, if every type in it is known to be safe.

skops stores scikit-learn models without pickle. It trusts a basic set of types by itself, and
leaves the decision about any others to its caller.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from unswayed.adapters.estimators.base import estimator_adapters
from unswayed.adapters.libraries.sklearn.skops_checks import RAW_TREES, check_content
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.util.extras import require_extra
from unswayed.util.text import format_list

_PLAIN_DATA_TYPES = {"collections.OrderedDict", "numpy.dtype", "sklearn.utils._bunch.Bunch"}
# Parts of estimators that hold only data, or that only compute on the arrays they are given.
_HELPER_TYPES = {
    "functools.partial",
    "numpy.number",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.feature_selection._mutual_info.mutual_info_classif",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils.validation.check_array",
}
# What a parameter search or a tuned threshold keeps from its fit. None of it is called in an audit.
_SEARCH_TYPES = re.compile(
    r"sklearn\.metrics\._scorer\._\w*Scorer"
    r"|sklearn\.metrics\._(classification|ranking|regression)\.[a-z]\w*"
    r"|sklearn\.model_selection\._split\.(\w*(Fold|Split)|Leave\w+Out)"
    r"|sklearn\.model_selection\._search_successive_halving\.Halving(Grid|Random)SearchCV"
    r"|sklearn\.utils\._metadata_requests\.(Method)?MetadataRequest"
)
# How skops stores the value None.
_NONE_NODE = {
    "__class__": "str",
    "__module__": "builtins",
    "__loader__": "JsonNode",
    "content": "null",
}
_REMEDY = "If you trust the file, load it in Python and call `unswayed.audit`."


def load_skops(path: Path) -> Any:
    """Load the model in a skops file.

    Raises UnswayedError if the file holds an unknown type, or a part that cannot be checked.
    """
    require_extra("skops", "skops files", "skops")
    from skops.io import get_untrusted_types, loads

    content = _without_distributions(path)
    types = set(get_untrusted_types(data=content))
    unknown = sorted(name for name in types - _safe_types() if not _SEARCH_TYPES.fullmatch(name))
    if unknown:
        raise UnswayedError(
            f"{path}: it holds {format_list(unknown)}, which could run code. {_REMEDY}"
        )
    model = loads(content, trusted=sorted(types))
    try:
        check_content(model)
    except UnsupportedModelError as error:
        raise UnswayedError(f"{path}: its content cannot be checked: {error}. {_REMEDY}") from error
    return model


def _safe_types() -> set[str]:
    raw_trees = (f"{cls.__module__}.{cls.__name__}" for cls in RAW_TREES)  # see `check_content`
    from_adapters = (adapter.skops_types for adapter in estimator_adapters())
    return _PLAIN_DATA_TYPES.union(_HELPER_TYPES, raw_trees, *from_adapters)


def _without_distributions(path: Path) -> bytes:
    """Return the content of a skops file, with None in place of each SciPy distribution.

    A randomised search keeps the distributions that it drew its parameters from. Loading one would
    run text from the file as code, and the fitted model has no use for them.
    """

    def drop_distribution(node: dict[str, Any]) -> dict[str, Any]:
        if not str(node.get("__module__")).startswith("scipy.stats."):
            return node
        return {"__id__": node.get("__id__"), **_NONE_NODE}

    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        schema = source.read("schema.json")
        if b"scipy.stats." not in schema:
            return path.read_bytes()
        cleaned = json.loads(schema, object_hook=drop_distribution)
        target.writestr("schema.json", json.dumps(cleaned))
        for name in set(source.namelist()) - {"schema.json"}:
            target.writestr(name, source.read(name))
    return copy.getvalue()

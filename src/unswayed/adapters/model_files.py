"""Opening other libraries' model files, none of which may run code."""

import io
import json
import re
import zipfile
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

from unswayed.errors import UnswayedError
from unswayed.util.extras import require
from unswayed.util.files import read_error, read_lines, zip_members
from unswayed.util.limits import MAX_MODEL_BYTES, check_nesting, check_size
from unswayed.util.text import format_list

_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth"}
_CONVERSION = (
    "If you trust it, load it in Python, and there call `unswayed.audit`, or save it with "
    "`skops.io.dump(model, 'model.skops')` or a booster's `save_model`."
)
# skops leaves these to us. Their libraries follow node numbers blindly, so we must read them first.
_RAW_TREES = {
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
}
_TRUSTED = {
    *_RAW_TREES,
    "collections.OrderedDict",
    "numpy.dtype",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRFClassifier",
    "xgboost.sklearn.XGBRegressor",
    "unswayed.normalizer.Normalizer",
    "unswayed.threats.rules.Rewrite",
    "unswayed.threats.rules.Rule",
    "unswayed.threats.threat.Threat",
}
_SKOPS_NONE = {
    "__class__": "str",
    "__module__": "builtins",
    "__loader__": "JsonNode",
    "content": "null",
}
# What a parameter search or a tuned threshold keeps from its fit. None of it is called in an audit.
_SEARCH_TYPES = re.compile(
    r"sklearn\.metrics\._scorer\._\w*Scorer"
    r"|sklearn\.metrics\._(classification|ranking|regression)\.[a-z]\w*"
    r"|sklearn\.model_selection\._split\.(\w*(Fold|Split)|Leave\w+Out)"
    r"|sklearn\.model_selection\._search_successive_halving\.Halving(Grid|Random)SearchCV"
    r"|sklearn\.utils\._metadata_requests\.(Method)?MetadataRequest"
)


def is_own_model(path: Path) -> bool:
    try:
        return "model.json" in _members(path)
    except OSError as error:
        raise read_error(path, error) from error


def load_foreign_model(path: Path) -> Any | None:
    """None for a model file of our own. The content decides, not the name."""
    check_size(path, MAX_MODEL_BYTES, "a model")
    try:
        with path.open("rb") as stream:
            start = stream.read(64).removeprefix(BOM_UTF8).lstrip()
        members = _members(path) if start.startswith(b"PK") else []
    except OSError as error:
        raise read_error(path, error) from error
    is_named_so = _PICKLE_SUFFIXES.intersection(map(str.lower, path.suffixes))
    if "schema.json" in members:
        return _opened(path, "skops", _skops)
    if re.match(rb"tree\s", start):
        return _opened(path, "LightGBM", _lightgbm)
    if start.startswith(b"{"):
        return _opened(path, "XGBoost", _xgboost)
    if _is_old_xgboost(path):
        raise UnswayedError(
            f"{path}: this is XGBoost's old binary format, which XGBoost 3.1 no longer reads. With "
            "XGBoost 3.0 or earlier, convert it: "
            "`xgboost.Booster(model_file=OLD).save_model('model.json')`."
        )
    if start.startswith(b"\x08") and not is_named_so:  # its first field, the format's version
        return _opened(path, "ONNX", _onnx)
    if "model.json" in members or (not members and start.startswith(b"PK")):
        return None
    if is_named_so or start.startswith(b"\x80") or any(m.endswith(".pkl") for m in members):
        raise UnswayedError(
            f"{path}: this is a pickle, and loading one runs its code. {_CONVERSION}"
        )
    raise UnswayedError(
        f"{path}: this is not a model file of Unswayed, LightGBM, XGBoost, skops or ONNX, or it "
        f"is damaged or compressed. A pickle is never loaded. {_CONVERSION}"
    )


def _is_old_xgboost(path: Path) -> bool:
    """Such a file may start with `binf`. After 136 bytes of parameters comes its objective."""
    with path.open("rb") as stream:
        start = stream.read(256)
    objective = rb"(binf)?.{136}.\0{7}(binary|reg|multi|rank|count|survival):"
    return start.startswith(b"binf") or bool(re.match(objective, start, re.S))


def _members(path: Path) -> list[str]:
    try:
        return zip_members(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        return []


def _opened(path: Path, library: str, load: Any) -> Any:
    try:
        return load(path)
    except UnswayedError:
        raise
    except Exception as error:  # each library has its own ways to object
        cause = re.sub(r"^\[[\d:]+\] \S+ ", "", str(error).partition("\n")[0])[:200].rstrip(". ")
        raise UnswayedError(
            f"{path}: {library} cannot open this as a model: {cause}. Save the model again."
        ) from error


def _lightgbm(path: Path) -> Any:
    import lightgbm

    # With `tree_sizes` it parses in threads, where a damaged tree aborts the process.
    lines = [line for line in read_lines(path) if not line.startswith("tree_sizes=")]
    if "end of trees\n" not in lines:
        raise ValueError("the file is cut short")
    return lightgbm.Booster(model_str="".join(lines))


def _xgboost(path: Path) -> Any:
    content = path.read_bytes().removeprefix(BOM_UTF8).lstrip()
    if b"gradient_booster" not in content:
        raise UnswayedError(
            f"{path}: this JSON is not a model that XGBoost saved. Name the model first, then the "
            "rows. For LightGBM, use `save_model`, not `dump_model`."
        )
    require("xgboost", "XGBoost's model files", "xgboost")
    import xgboost

    if re.match(rb'{\s*"', content):  # as opposed to UBJSON
        check_nesting(content.decode(), path)
    booster = xgboost.Booster(model_file=bytearray(content))
    # XGBClassifier stops at the best iteration, and a Booster does not.
    best = booster.attr("best_iteration")
    return booster[: int(best) + 1] if best and booster.attr("scikit_learn") else booster


def _onnx(path: Path) -> Any:
    for package in "onnx", "onnxruntime":
        require(package, "ONNX models", "onnx")
    from unswayed.adapters.onnx_model import OnnxModel

    return OnnxModel(path.read_bytes())


def _without_distributions(path: Path) -> bytes:
    """Return a skops file with None in place of each SciPy distribution.

    A randomised search keeps the distributions that it drew its parameters from. Loading one would
    run text from the file as code, and the fitted model has no use for them.
    """

    def replace(node: dict[str, Any]) -> dict[str, Any]:
        if not str(node.get("__module__")).startswith("scipy.stats."):
            return node
        return {"__id__": node.get("__id__"), **_SKOPS_NONE}

    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        schema = source.read("schema.json")
        if b"scipy.stats." not in schema:
            return path.read_bytes()
        target.writestr("schema.json", json.dumps(json.loads(schema, object_hook=replace)))
        for name in set(source.namelist()) - {"schema.json"}:
            target.writestr(name, source.read(name))
    return copy.getvalue()


def _skops(path: Path) -> Any:
    require("skops", "skops files", "skops")
    from skops.io import get_untrusted_types, loads

    from unswayed.adapters.sklearn_models import read_estimator
    from unswayed.adapters.wrappers import Estimator
    from unswayed.errors import UnsupportedModelError

    content = _without_distributions(path)
    types = set(get_untrusted_types(data=content))
    remedy = "If you trust the file, load it in Python and call `unswayed.audit`."
    if strange := sorted(t for t in types - _TRUSTED if not _SEARCH_TYPES.fullmatch(t)):
        raise UnswayedError(
            f"{path}: it holds {format_list(strange)}, which could run code. {remedy}"
        )
    model = loads(content, trusted=sorted(types))
    if types & _RAW_TREES:
        estimator = Estimator.from_model(model)
        try:
            read_estimator(estimator.inner, estimator.width or 0, 1)
        except UnsupportedModelError as error:
            raise UnswayedError(
                f"{path}: its trees cannot be checked: {error}. {remedy}"
            ) from error
    return model

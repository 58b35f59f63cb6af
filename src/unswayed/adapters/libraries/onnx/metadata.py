"""Reading the feature names and the encoder that an ONNX model's metadata may hold."""

from collections.abc import Mapping

import msgspec
import numpy as np
from scipy.sparse import csr_matrix

from unswayed.adapters.domains import unseen_category
from unswayed.data.table import Table
from unswayed.models.encoder import FeatureEncoder
from unswayed.threats import Threat
from unswayed.threats.domains import NUMERIC, Domain


class ExportedEncoder(FeatureEncoder):
    """Encodes samples for an exported graph. A domain's last category stands for any other."""

    def encode(self, table: Table) -> csr_matrix:
        X = super().encode(table)
        if self.domains:
            highest = np.full(len(self.features), np.inf)
            for name, domain in self.domains.items():
                highest[self.columns[name]] = len(domain.categories) or np.inf
            X.data = np.minimum(X.data, highest[X.indices])
        return X


def decode_names(text: str | None) -> list[str] | None:
    """Decode a JSON list of names, or return None if another tool has put something else there."""
    try:
        return msgspec.json.decode(text or "", type=list[str])
    except msgspec.MsgspecError:
        return None


def exported_encoder(
    metadata: Mapping[str, str], features: list[str] | None
) -> FeatureEncoder | None:
    """Return the encoder that `unswayed export` recorded, or None for any other graph.

    Raises ValueError if the metadata contradicts itself.
    """
    if "unswayed.swaps" not in metadata:
        return None
    swaps = msgspec.json.decode(metadata["unswayed.swaps"], type=Threat).only_swaps
    stored = msgspec.json.decode(metadata.get("unswayed.domains", "{}"), type=dict[str, Domain])
    forms = (name if name in stored else swaps.normal_form(name) for name in features or ())
    if not features or list(dict.fromkeys(forms)) != features:
        raise ValueError("its features are not distinct normal forms")
    if not stored.keys() <= set(features):
        raise ValueError("it gives a domain to a feature that it lacks")
    vocabulary = decode_names(metadata.get("unswayed.vocabulary")) or features
    domains = {name: _widened(domain) for name, domain in stored.items()}
    return ExportedEncoder(swaps, vocabulary, features, domains)


def _widened(fitted: Domain) -> Domain:
    """Return a domain that covers whatever an audit's data and threat may put in the column."""
    if fitted.kind != "categorical":
        return NUMERIC
    if not all(isinstance(category, str | int | float) for category in fitted.categories):
        raise ValueError("a category is neither text nor a number")
    return Domain("categorical", (*fitted.categories, *unseen_category(fitted.categories)))

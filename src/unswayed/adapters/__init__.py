"""Adapters, which let the audit work on models from any library.

The verifiers do not run on a user's model. An adapter describes how to call the model and, where it
can, converts it to the intermediate representation (IR): a tree ensemble or a ReLU network. The
audit tests every conversion against the model itself before it proves anything.

To audit your own kind of model, subclass `ModelAdapter` and decorate it with `register_adapter`.

To read this package, start with `dispatch.adapt`, which takes a model through these steps:

1. `base` holds the registry that finds the adapter. The built-in ones are in `libraries`.
2. `samples` and `columns` read the user's data and match it to the model's columns.
3. The adapter returns a `ModelDescription`.
4. `fidelity` tests the description, and makes from it the `TargetModel` that the audit uses.

Examples
--------
This model flags a sample that has at least two of its features. Its score is linear, so the IR is a
network of one layer.

>>> import numpy as np
>>> import unswayed
>>> from unswayed import adapters
>>> class TwoVotes:
...     def count(self, rows):
...         return rows.sum(axis=1)
>>> @adapters.register_adapter
... class TwoVotesAdapter(adapters.ModelAdapter):
...     name = "two-votes"
...
...     def matches(self, model):
...         return type(model) is TwoVotes
...
...     def wrap(self, model, context):
...         layer = np.ones((context.n_features, 1)), np.zeros(1)
...         return adapters.ModelDescription(
...             score=lambda X: model.count(X.toarray()),
...             threshold=1.5,
...             to_ir=lambda: adapters.ReLUNetwork([layer]),
...         )
>>> X = np.array([[1, 1, 1], [1, 1, 0]])
>>> report = unswayed.audit(TwoVotes(), X, [1, 1], {"remove": {"budget": 1}})
>>> [row.status for row in report.rows]
['proved', 'evaded']
>>> adapters.unregister_adapter("two-votes")
"""

from unswayed.adapters.base import ModelAdapter, register_adapter, unregister_adapter
from unswayed.adapters.description import ModelDescription
from unswayed.errors import UnsupportedModelError
from unswayed.models.flat_trees import LEAF
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import Tree, TreeEnsemble

__all__ = [
    "LEAF",
    "ModelAdapter",
    "ModelDescription",
    "ReLUNetwork",
    "Tree",
    "TreeEnsemble",
    "UnsupportedModelError",
    "register_adapter",
    "unregister_adapter",
]

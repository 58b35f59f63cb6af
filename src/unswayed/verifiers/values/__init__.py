"""The verifiers of a `ValueProblem`.

Each kind of predictor has a `Minimizer`, in `trees/`, `additive.py` and `networks.py`. The
verifiers in `minimum.py` and `branching.py` combine those into bounds on a whole model.
"""

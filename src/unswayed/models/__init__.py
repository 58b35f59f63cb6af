"""Fitted models as plain arrays, which score samples without the libraries that trained them.

Start with `detector_model.py`: a detector is a `FeatureEncoder` followed by one or two submodels,
each of which is a `TreeEnsemble` or a `ReLUNetwork`. These same objects are verified, saved and
used for prediction, so a certificate covers exactly the model that is deployed.
"""

"""Tree ensembles and linear models for detectors.

`model_selection` fits the candidates for the certified submodel and picks one. It uses `boosting`
for trees, and `linear` for a linear model that is stored as trees of depth one. `pruning` then
drops the features that no tree tests.
"""

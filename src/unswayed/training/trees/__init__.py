"""Tree ensembles and linear models for detectors.

`model_selection` fits the candidates for the certified submodel and picks one. It uses `boosting`
for trees, and `linear` for a linear model that is stored as trees of depth one. `pruning` then
drops the features that no tree tests.

On a table with numbers or categories, `value_selection` takes the place of `model_selection`. It
uses `value_views` to lay out the columns, and `value_boosting` to fit trees on them.
"""

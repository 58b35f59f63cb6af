"""Tree ensembles and linear models for detectors.

`model_selection` decides which candidates are fitted for the certified submodel, and `mixture`
combines them. A candidate is a `linear` model, which is stored as trees of depth one, or trees from
`boosting`, which are fitted on the rows and columns that `screening` picks. `pruning` then drops
the features that no tree tests.

`bit_selection` carries this out on a table of 0/1 features. On a table with numbers or categories,
`value_selection` does, with `value_views` to lay out the columns and `value_boosting` to fit trees.
"""

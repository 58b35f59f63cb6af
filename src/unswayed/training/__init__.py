"""Training: from labelled samples to a fitted model.

Start with `fit`, which trains a detector on a table. Each of its steps has a module:

1. `splits` holds out validation samples.
2. `preprocessing` turns feature names into the columns of a matrix.
3. `trees` or `neural` fits the submodels.
4. `thresholds` chooses thresholds that keep the false-positive rate.
5. `measurements`, `seen_rows` and `drift` record what the model file keeps about the data.

`calibration` later sets new thresholds on the user's own benign samples. Image classifiers and
`unswayed.train` do not go through `fit`: they are in `neural.lp`.
"""

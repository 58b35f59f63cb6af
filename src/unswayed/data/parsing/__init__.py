"""The parsing that several table formats share.

A table stores its samples in one of three layouts:

- a grid of cells under a header, as in CSV (`grid`, with `columns` and `cells`);
- records with named fields, as in JSON Lines (`records`, with `ember`);
- numbered columns whose names are in another file, as in svmlight (`companions`).
"""

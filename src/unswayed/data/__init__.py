"""Samples in memory, and the code that reads and writes them as tables.

A `Row` is one sample, given as the names of its features. A `Table` holds many rows as a sparse
matrix. `readers` turns table files into both, with the help of `formats` and `parsing`. `arrays`
does the same for DataFrames and matrices, and `images` reads the inputs of image classifiers.
"""

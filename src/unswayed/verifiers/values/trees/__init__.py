"""Exact minimisation of a tree ensemble over a `ValueSet`, by branch and bound.

`minimizer.py` is the way in. For each sample, `pruning.py` drops the splits that the attacker
cannot affect, `relaxation.py` bounds what is left, `search.py` branches where the bound is too low,
and `shrinking.py` makes a counterexample small. Those four are compiled by Numba on first use, and
the compiled code is cached on disk.
"""

"""Perturbation sets: the inputs that a threat allows around each sample of a batch.

A `Threat` speaks of feature names or of a radius. The classes here turn it into a set of inputs in
one model's own columns, which attacks search and verifiers bound. `base.py` has their interface.
"""

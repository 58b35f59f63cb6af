"""Audit problems: a model, the perturbation sets of some samples, and the check of a witness.

A problem is all that an attack or a verifier gets to see. There is one class of problem for each
kind of threat, and `base.py` has what they share.
"""

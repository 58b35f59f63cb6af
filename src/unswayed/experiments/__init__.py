"""Reproduce the experiments of the two papers that Unswayed implements.

`tabular` compares detectors under a discrete threat, as in Wang et al., "Robust Learning against
Logical Adversaries". `images` holds the experiments on TRADES (Zhang et al., 2019), under an
Lp-ball threat. Both keep their finished work through `run_cache`.
"""

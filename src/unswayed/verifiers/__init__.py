"""Verifiers: lower bounds on the score over everything that an attacker can reach.

This package is part of the trusted base, so it never imports `attacks`. The interface is in
`base.py`. Every module here is imported when an audit starts, so that it can register verifiers.
"""

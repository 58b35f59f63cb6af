"""The attacks that an audit runs under a discrete threat. They work on any model, without PyTorch.

All built-in ones are the local search of `local_search.py`, from different starting points. Every
module here is imported when an audit starts, so that it can register its attacks.
"""

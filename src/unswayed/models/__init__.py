"""Fitted models: plain data that scores rows, without the libraries that trained it."""

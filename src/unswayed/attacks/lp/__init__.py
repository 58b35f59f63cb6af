"""Searches within an Lp ball, on a torch module with any number of classes."""

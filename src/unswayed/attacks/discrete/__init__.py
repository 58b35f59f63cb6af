"""Attacks on a PyTorch module under a discrete threat."""

"""Verifiers for Lp-ball threats. They need PyTorch."""

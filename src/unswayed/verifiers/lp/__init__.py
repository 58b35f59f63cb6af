"""Verifiers for Lp-ball threats. They need PyTorch, and are imported when such an audit starts."""

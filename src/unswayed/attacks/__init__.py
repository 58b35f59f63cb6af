"""Searches for a reachable row with a low score. What they find bounds the worst case above."""

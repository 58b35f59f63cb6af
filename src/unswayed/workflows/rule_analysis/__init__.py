"""Advice on a threat's rules, from a table."""

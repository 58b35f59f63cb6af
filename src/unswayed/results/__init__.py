"""The results of training, scanning, auditing and the other commands, as plain data.

The code that computes a result returns one of these classes, and `unswayed.report` shows it without
looking at anything else. Most of them are also written as JSON (see docs/output.md) or stored in
model files, so the names and the order of their fields must not change.
"""

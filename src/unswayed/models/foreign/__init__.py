"""Other libraries' models, read into Trees or a Network.

A reading may leave out a constant, and is not trusted until it has given the model's own scores.
"""


class UnreadError(Exception):
    """The model is sound, but is of a kind that we cannot read. The message says why."""

"""Other libraries' models, read into Trees or a Network.

A reading may leave out a constant, and is not trusted until it has given the model's own scores.
"""

"""Gradient attacks on a PyTorch module with 0/1 features, under a discrete threat.

`additive` and `greedy` hold the attacks, and `base` what they share. `gradients` computes a
module's scores and gradients, and `first_layer` holds the matrix products that make this fast.
"""

"""The sets of inputs that a threat allows around each sample."""

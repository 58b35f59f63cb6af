"""Training the network of a detector, on sparse 0/1 features under a discrete threat."""

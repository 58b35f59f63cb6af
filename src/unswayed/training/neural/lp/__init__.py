"""Training a classifier of images, or of other dense inputs, under an Lp-ball threat."""

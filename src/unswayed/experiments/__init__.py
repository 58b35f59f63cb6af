"""The experiments of the two papers."""

"""The audit's searches under a discrete threat. They need no PyTorch."""

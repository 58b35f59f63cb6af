"""What the commands do when the threat is a ball. All of it needs PyTorch."""

from unswayed.util.extras import require_torch

require_torch()

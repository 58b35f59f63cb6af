"""The experiments on images, under an Lp-ball threat.

They reproduce the tables in the presentation slides on TRADES (Zhang et al., 2019), and
docs/experiments.md gives their results. All of them need PyTorch, so importing this package checks
that it is installed.
"""

from unswayed.util.extras import require_torch

require_torch()

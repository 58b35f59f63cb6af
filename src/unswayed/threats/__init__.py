"""Threat models, which state what an attacker may change.

Training, attacks and verification all use the same `Threat`, so start with `threat.py`. A discrete
threat adds, removes, swaps and rewrites 0/1 features (`rules.py`, `naming/`), and an Lp-ball threat
perturbs numeric inputs (`ball.py`). `Threat.allows` and `replay.py` check witnesses, so every
"evaded" status depends on them.

This package works on feature names. `unswayed.perturbations` translates a threat to the columns of
one model.
"""

from unswayed.threats.threat import Threat, ThreatLike

__all__ = ["Threat", "ThreatLike"]

"""Searches for a reachable row with a low score. What they find bounds the worst case above.

The names exported here attack a `torch.nn.Module`, and load PyTorch on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unswayed.util.extras import require_torch

if TYPE_CHECKING:
    from unswayed.attacks.discrete.additive import BCA, BGA, DFGSM, RFGSM
    from unswayed.attacks.discrete.greedy import GreedyByGrad, GreedyByGroup, Meta
    from unswayed.attacks.lp.adaptive import BPDA, EOT
    from unswayed.attacks.lp.autopgd import AutoPGD
    from unswayed.attacks.lp.foolbox import CarliniWagner, DeepFool
    from unswayed.attacks.lp.lbfgs import LBFGS
    from unswayed.attacks.lp.pgd import FGSM, MIFGSM, PGD
    from unswayed.attacks.lp.square import Square
    from unswayed.attacks.module_attack import AttackResult

__all__ = [
    "BCA",
    "BGA",
    "BPDA",
    "DFGSM",
    "EOT",
    "FGSM",
    "LBFGS",
    "MIFGSM",
    "PGD",
    "RFGSM",
    "AttackResult",
    "AutoPGD",
    "CarliniWagner",
    "DeepFool",
    "GreedyByGrad",
    "GreedyByGroup",
    "Meta",
    "Square",
]

_HOMES = {
    "AttackResult": "module_attack",
    **dict.fromkeys(["BCA", "BGA", "DFGSM", "RFGSM"], "discrete.additive"),
    **dict.fromkeys(["GreedyByGrad", "GreedyByGroup", "Meta"], "discrete.greedy"),
    **dict.fromkeys(["FGSM", "MIFGSM", "PGD"], "lp.pgd"),
    **dict.fromkeys(["CarliniWagner", "DeepFool"], "lp.foolbox"),
    **dict.fromkeys(["BPDA", "EOT"], "lp.adaptive"),
    "AutoPGD": "lp.autopgd",
    "LBFGS": "lp.lbfgs",
    "Square": "lp.square",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unswayed.attacks' has no attribute {name!r}")
    require_torch()
    return getattr(import_module(f"unswayed.attacks.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

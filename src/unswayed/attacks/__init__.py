"""Searches for a reachable row with a low score. What they find bounds the worst case above.

The names exported here attack a `torch.nn.Module`, and load PyTorch on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unswayed.extras import require_torch

if TYPE_CHECKING:
    from unswayed.attacks.additive import BCA, BGA, DFGSM, RFGSM
    from unswayed.attacks.ball.autopgd import AutoPGD
    from unswayed.attacks.ball.borrowed import CarliniWagner, DeepFool
    from unswayed.attacks.ball.lbfgs import LBFGS
    from unswayed.attacks.ball.projected import FGSM, MIFGSM, PGD
    from unswayed.attacks.ball.square import Square
    from unswayed.attacks.ball.wrappers import BPDA, EOT
    from unswayed.attacks.base import AttackResult
    from unswayed.attacks.logical import GreedyByGrad, GreedyByGroup, Meta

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
    "AttackResult": "base",
    **dict.fromkeys(["BCA", "BGA", "DFGSM", "RFGSM"], "additive"),
    **dict.fromkeys(["GreedyByGrad", "GreedyByGroup", "Meta"], "logical"),
    **dict.fromkeys(["FGSM", "MIFGSM", "PGD"], "ball.projected"),
    **dict.fromkeys(["CarliniWagner", "DeepFool"], "ball.borrowed"),
    **dict.fromkeys(["BPDA", "EOT"], "ball.wrappers"),
    "AutoPGD": "ball.autopgd",
    "LBFGS": "ball.lbfgs",
    "Square": "ball.square",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unswayed.attacks' has no attribute {name!r}")
    require_torch()
    return getattr(import_module(f"unswayed.attacks.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

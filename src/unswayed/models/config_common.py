"""The checks and the default that `DetectorConfig` and `ImageTrainingConfig` share.

The two cannot share a base class with fields, because model files fix each one's fields and their
order. Both check themselves when they are made, so the command, the Python interface and the model
file refuse the same settings in the same words.
"""

from collections.abc import Collection

from unswayed.errors import UnswayedError
from unswayed.util.checks import check_number
from unswayed.util.text import format_list, quote

DEFAULT_TRADES_BETA = 6.0


def check_choice(setting: str, value: object, choices: Collection[str], threat_kind: str) -> None:
    """Refuse a method or a model that does not exist for this kind of threat."""
    if value not in choices:
        raise UnswayedError(
            f"The {setting} {quote(value)} is not one of the choices for {threat_kind}: "
            f"{format_list(choices, len(choices))}."
        )


def check_beta(beta: float | None, method: str, methods_with_beta: Collection[str]) -> None:
    """Refuse a beta that the method would ignore, or that is not a number from 0."""
    if beta is None:
        return
    if method not in methods_with_beta:
        raise UnswayedError(f"The method {method} has no beta. Leave it out.")
    check_number("beta", beta, may_be_zero=True)

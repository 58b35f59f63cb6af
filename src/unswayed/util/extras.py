"""Optional dependencies, asked for by name before the code that needs them is imported."""

from importlib.util import find_spec

from unswayed.errors import UnswayedError


class MissingExtraError(UnswayedError, ImportError):
    """The message holds the install line."""


def require(package: str, purpose: str, extra: str) -> None:
    if find_spec(package) is None:
        raise MissingExtraError(
            f'{purpose} need {package}. In a clone of Unswayed, run: pip install ".[{extra}]"'
        )


def require_torch() -> None:
    require("torch", "Networks", "torch")

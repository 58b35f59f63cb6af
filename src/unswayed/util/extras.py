"""Checks that an optional dependency is installed.

Call one before importing code that needs the dependency. The user then sees the command that
installs it, instead of a bare `ModuleNotFoundError`.
"""

from importlib.util import find_spec

from unswayed.errors import UnswayedError


class MissingExtraError(UnswayedError, ImportError):
    """An optional dependency is not installed. The message gives the command that installs it."""


def require_extra(package: str, purpose: str, extra: str) -> None:
    """Raise `MissingExtraError` unless `package` is installed. The package is not imported.

    `purpose` is a plural noun that starts the message, such as "ONNX models". `extra` is the extra
    in pyproject.toml that installs the package.
    """
    if find_spec(package) is None:
        raise MissingExtraError(
            f"{purpose} need {package}, which is not installed. "
            f'In a clone of Unswayed, run: pip install ".[{extra}]"'
        )


def require_torch() -> None:
    """Raise `MissingExtraError` unless PyTorch is installed."""
    require_extra("torch", "Networks", "torch")

"""A registry of the implementations of one interface, such as all model adapters."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import Generic, Protocol, TypeVar

from unswayed.errors import UnswayedError
from unswayed.util.text import quote

DEFAULT_PRIORITY = 100


class Named(Protocol):
    """What a registry needs to know about an implementation."""

    @property
    def name(self) -> str:
        """A name that no other implementation of the interface has."""

    @property
    def priority(self) -> int:
        """Implementations with a lower number are tried first."""


Entry = TypeVar("Entry", bound=Named)


class Registry(Generic[Entry]):
    """The implementations of one interface.

    Each implementation registers itself when its module is imported. The built-in ones are found
    by importing every module of `package`, so adding one takes a new file and no other change.
    That import happens on first use, which keeps the command's start-up quick.

    Parameters
    ----------
    kind : str
        What the implementations are called in messages, such as "model adapter".
    package : str
        The package whose modules hold the built-in implementations.
    """

    def __init__(self, kind: str, package: str) -> None:
        self._kind, self._package = kind, package
        self._entries: dict[str, Entry] = {}
        self._imported: set[str] = set()

    def register(self, entry: Entry) -> None:
        """Add an implementation.

        Registering the same class again replaces the earlier entry, as happens when a notebook
        cell is run twice.

        Raises
        ------
        UnswayedError
            If another class is registered under the same name.
        """
        earlier = self._entries.get(entry.name, entry)
        if _class_path(earlier) != _class_path(entry):
            raise UnswayedError(
                f"Another {self._kind} is already named {quote(entry.name)}. Choose another name."
            )
        self._entries[entry.name] = entry

    def unregister(self, name: str) -> None:
        """Remove the implementation with this name."""
        del self._entries[name]

    def import_package(self, package: str) -> None:
        """Import the modules directly inside `package`, so that they register what they define.

        A subpackage is imported, but its modules are not. That is the place for code that needs
        a slow or optional library.
        """
        if package in self._imported:
            return
        for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
            import_module(module.name)
        self._imported.add(package)

    def get(self, name: str) -> Entry | None:
        """Return the implementation with this name, or None if there is none."""
        self.import_package(self._package)
        return self._entries.get(name)

    def __iter__(self) -> Iterator[Entry]:
        """Iterate by priority and then by name, so that the order of imports does not matter."""
        self.import_package(self._package)
        return iter(sorted(self._entries.values(), key=lambda entry: (entry.priority, entry.name)))


def _class_path(entry: object) -> tuple[str, str]:
    return type(entry).__module__, type(entry).__qualname__

"""Tests of the registry that holds the implementations of an interface."""

import sys
from dataclasses import dataclass
from importlib import import_module

import pytest

from unswayed import UnswayedError
from unswayed.util.registry import DEFAULT_PRIORITY, Registry

PACKAGE = "toy_plugins"
PACKAGE_SOURCE = f"""
from unswayed.util.registry import Registry
REGISTRY = Registry("toy", {PACKAGE!r})
"""
PLUGIN_SOURCE = f"""
from {PACKAGE} import REGISTRY
class Plugin:
    name = __name__.rpartition(".")[2]
    priority = 0
REGISTRY.register(Plugin())
"""


@dataclass
class Toy:
    name: str
    priority: int = DEFAULT_PRIORITY


class OtherToy(Toy):
    pass


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Create an importable package that has a registry and no implementations."""
    folder = tmp_path / PACKAGE
    folder.mkdir()
    (folder / "__init__.py").write_text(PACKAGE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        del sys.modules[name]


@pytest.fixture
def registry(package):
    return Registry("toy", PACKAGE)


def names(registry):
    return [entry.name for entry in registry]


def test_entries_are_ordered_by_priority_and_then_by_name(registry):
    for entry in Toy("b"), Toy("z", priority=1), Toy("a"):
        registry.register(entry)
    assert names(registry) == ["z", "a", "b"]


def test_an_entry_is_found_by_name_until_it_is_unregistered(registry):
    entry = Toy("a")
    registry.register(entry)
    assert registry.get("a") is entry
    registry.unregister("a")
    assert registry.get("a") is None


def test_registering_the_same_class_again_replaces_the_entry(registry):
    registry.register(Toy("a", priority=1))
    registry.register(Toy("a", priority=2))
    assert list(registry) == [Toy("a", priority=2)]


def test_another_class_cannot_take_a_registered_name(registry):
    registry.register(Toy("a"))
    with pytest.raises(UnswayedError, match="Another toy is already named 'a'"):
        registry.register(OtherToy("a"))
    assert list(registry) == [Toy("a")]


@pytest.mark.parametrize("first_use", [names, lambda registry: registry.get("first")])
def test_the_modules_of_the_package_are_imported_on_first_use(package, first_use):
    (package / "first.py").write_text(PLUGIN_SOURCE)
    registry = import_module(PACKAGE).REGISTRY
    assert f"{PACKAGE}.first" not in sys.modules
    assert first_use(registry)
    assert f"{PACKAGE}.first" in sys.modules


def test_a_subpackage_is_imported_but_its_modules_wait_until_they_are_asked_for(package):
    (package / "heavy").mkdir()
    (package / "heavy" / "__init__.py").write_text(PLUGIN_SOURCE)
    (package / "heavy" / "inner.py").write_text(PLUGIN_SOURCE)
    registry = import_module(PACKAGE).REGISTRY
    assert names(registry) == ["heavy"]
    registry.import_package(f"{PACKAGE}.heavy")
    assert names(registry) == ["heavy", "inner"]

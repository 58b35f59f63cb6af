"""The examples in the docstrings run, and print what they claim to."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import unswayed

SOURCE = Path(unswayed.__file__).parent
MODULES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize("module", MODULES)
def test_the_examples_of_a_module(module):
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(import_module(module), optionflags=options)
    assert attempted
    assert not failed

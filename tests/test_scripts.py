"""Tests that the scripts in benchmarks/ and fuzz/ can be imported.

Nothing else runs these scripts routinely, so a rename in the package could break them unnoticed.
"""

import ast
import runpy
import sys
from unittest import mock

import pytest
from support.paths import ROOT

SCRIPTS = sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("fuzz/*.py")])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_script_can_be_imported(script, monkeypatch):
    # The scripts import their neighbours. This also undoes their own changes to `sys.path`.
    monkeypatch.syspath_prepend(script.parent)
    # atheris is not a development dependency, and a stand-in is enough to import fuzz/run.py.
    monkeypatch.setitem(sys.modules, "atheris", mock.MagicMock())

    # Check the imports from the package first, including those inside functions.
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("unswayed"):
            exec(ast.unparse(node), {})

    try:
        runpy.run_path(str(script))
    except ModuleNotFoundError as error:
        if error.name != "yardstick":
            raise
        pytest.skip("yardstick.py is not in ../shared")

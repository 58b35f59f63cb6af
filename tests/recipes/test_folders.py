"""Each recipe names the folder in which its registry really looks for a new file."""

import re
import subprocess
import sys

import pytest
from support.paths import ROOT

FIND_NEW_FILE = """
import sys
from importlib import import_module

import_module("unswayed.{package}").__path__.append(sys.argv[1])
list(import_module("unswayed.{module}").{registry})
"""


@pytest.mark.parametrize(
    ("recipe", "module", "registry"),
    [
        ("an extractor", "extractors.base", "EXTRACTORS"),
        ("an adapter", "adapters.base", "ADAPTERS"),
        ("an attack", "attacks.interface", "ATTACKS"),
        ("a verifier", "verifiers.base", "VERIFIERS"),
        ("a naming rule", "threats.naming.base", "NAMING_RULES"),
    ],
)
@pytest.mark.slow
def test_a_new_file_in_the_documented_folder_is_imported(recipe, module, registry, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    [folder] = re.findall(rf"### Add {recipe}\n\n1. In a new file of `(.+?)/`", page)
    (tmp_path / "toy.py").write_text("print('imported')")
    code = FIND_NEW_FILE.format(package=folder.replace("/", "."), module=module, registry=registry)
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert output == "imported\n"

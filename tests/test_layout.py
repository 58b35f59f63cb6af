"""The layout of the test suite itself."""

import ast

from support.paths import TESTS


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module or ''}.{alias.name}" for alias in node.names)


def test_nothing_imports_a_test_module_or_conftest():
    forbidden = {"conftest", *(path.stem for path in TESTS.rglob("test_*.py"))}
    found = [
        f"{path.relative_to(TESTS)} imports {module}"
        for path in sorted(TESTS.rglob("*.py"))
        for module in imported_modules(path)
        if forbidden.intersection(module.split("."))
    ]
    assert not found, "Move what tests share to tests/support/, or make it a fixture."

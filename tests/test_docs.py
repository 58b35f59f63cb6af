import re
from pathlib import Path

import pytest

from unswayed import Threat

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = re.compile(f"```{language}\n(.*?)```", re.S)
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in pattern.findall(page.read_text())
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, rows_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("unswayed-demo").mkdir()
    for name in "train", "test":
        Path(f"unswayed-demo/{name}.jsonl").write_bytes(rows_file.read_bytes())
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("toml"))
def test_threat_examples_load(text, tmp_path):
    (tmp_path / "t.toml").write_text(text)
    assert Threat.load(tmp_path / "t.toml") != Threat()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]+)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / target).read_bytes().decode(errors="replace")
        headings = [h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.M)]
        assert not anchor or anchor in headings

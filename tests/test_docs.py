"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import flowsim as fs
from flowsim.flows.registry import FLOWS
from tests.test_command import flowsim

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture(autouse=True)
def _restore_the_registry():
    before = dict(FLOWS)
    yield
    FLOWS.clear()
    FLOWS.update(before)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    for command in re.findall(r"^flowsim (.*)", "".join(blocks(page, "sh")), re.M):
        assert flowsim(command).exit_code == 0, command
    for number, scenario in enumerate(blocks(page, "toml")):
        (file := Path(f"{number}.toml")).write_text(scenario, "utf-8")
        assert fs.run_scenario(file)
    links = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []

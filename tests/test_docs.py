"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

import flowsim as fs
from tests.conftest import registries_kept
from tests.interface.test_command import flowsim

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block, "utf-8")
    with registries_kept():
        exec("\n".join(blocks(page, "python")), {})
    for command in re.findall(r"^flowsim (.*)", "".join(blocks(page, "sh")), re.M):
        assert flowsim(command).exit_code == 0, command
    for number, scenario in enumerate(blocks(page, "toml")):
        (file := Path(f"{number}.toml")).write_text(scenario, "utf-8")
        assert fs.run_scenario(file, allow_python=True)
    links = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_example_is_of_a_kind_that_is_run():
    kinds = {
        kind for page in PAGES for kind in re.findall(r"^```(.+)", page.read_text("utf-8"), re.M)
    }
    assert kinds == {"python", "sh", "toml"}


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "write_api.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"]()

"""The code in the README, the manual and the examples runs, and the links lead somewhere."""

import re
import runpy
import sys
import types
from pathlib import Path

import pytest

import modelcrit as mc
from tests.cmdstan_adapter.toolchain import ensure_cmdstan

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "docs" / "examples").glob("*.py"))


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.filterwarnings("ignore::modelcrit.ReliabilityWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p)], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, scratch, monkeypatch):
    code = code_of(page)
    if "cmdstanpy" in code:
        ensure_cmdstan()
    module = types.ModuleType("manual_page")  # so that the page's classes can be pickled
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(code, str(page), "exec"), vars(module))
    assert any(not name.startswith("__") for name in vars(module))


@pytest.mark.filterwarnings("ignore::modelcrit.ReliabilityWarning")
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda p: p.name)
def test_an_example_prints_its_results(script, scratch, capsys):
    if "cmdstanpy" in script.read_text("utf-8"):
        ensure_cmdstan()
    runpy.run_path(str(script), run_name="__main__")
    assert re.search("LOOIC|AIC", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, reference = (path.read_text("utf-8") for path in (PAGES[0], ROOT / "docs" / "api.md"))
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in mc.__all__ if not re.search(rf"`(mc\.)?{name}\b", reference)] == []

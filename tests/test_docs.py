"""Every shell and Python block of the README and the manual runs, page by page, in order."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ohrl
from ohrl.cli import app, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def text(page):
    return page.read_text(encoding="utf-8")


def runnable(page):
    kinds = {kind for kind, _, _ in BLOCK.findall(text(page))}
    return page.parent.name != "results" and kinds & {"sh", "python"}


def shell(line):
    """A plain `ohrl` command runs in this process, which is quicker."""
    words = shlex.split(line, comments=True)
    if words[:1] == ["ohrl"] and not re.search(r"[<>|&;*$]", re.sub(r"\".*?\"|#.*", "", line)):
        assert main(words[1:]) == 0, line
    elif words:
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(line, shell=True, check=True, env=os.environ | path)


@pytest.mark.parametrize("page", [*filter(runnable, PAGES)], ids=lambda page: page.name)
def test_a_page_runs(page, in_empty_folder):
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": "__main__"}
    for kind, title, code in BLOCK.findall(text(page)):
        if title:
            Path(title).write_text(code, encoding="utf-8")
        elif kind == "python":
            exec(compile(code, page.name, "exec"), names)
        elif kind == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                shell(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text(page))
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_has_every_public_name_command_and_option():
    reference = text(ROOT / "docs" / "python.md")
    assert [name for name in ohrl.__all__ if not re.search(rf"`{name}\b", reference)] == []
    assert all(callable(getattr(ohrl, name)) for name in ohrl.__all__)
    reference = text(ROOT / "docs" / "commands.md")
    for command in filter(str.isalpha, app):
        assert f"`ohrl {command}" in reference
        for argument in app[command].assemble_argument_collection():
            names = [name for name in argument.names if name.startswith("--")]
            assert not names or not argument.show or any(name in reference for name in names), names

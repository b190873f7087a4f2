"""Runs every example, and every snippet in the README and the docs. docs/contributing.md gives the conventions."""

import re
import shlex
import sys

import pytest

from tests.shell import ROOT, files, run_process, write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
NEEDS_GPU = re.compile(r"\bcupy\b|\bcuda\b(?![-/_])|\.cuda\(")
NOT_RUN = re.compile(r"--dask|--warm-up|nvenc|[|<>]")


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def uses_gpu(snippet):
    return bool(NEEDS_GPU.search(re.sub(r"#.*|--scale-cuda", "", snippet)))


def command_lines():
    lines = [
        line for page in PAGES for block in blocks(page, "sh|bash") for line in block.replace("\\\n", "").split("\n")
    ]
    commands = {line.removeprefix(".venv/bin/").partition(" #")[0].strip() for line in lines}
    return sorted(line for line in commands if line.startswith("cudascale "))


def marked(line):
    if found := NOT_RUN.search(line):
        return pytest.param(line, marks=pytest.mark.skip(reason=f"a line with {found[0]} is not run"))
    return pytest.param(line, marks=[pytest.mark.gpu] if uses_gpu(line) else [])


@pytest.fixture
def _media(in_scratch):
    for name in "in.mp4", "in.mov", "in.mkv", "footage/a.mp4", "footage/day2/b.mov":
        write_clip(name)


def needs(block):
    """What a Python block cannot run without: any of "gpu", "torch" and "jax"."""
    frameworks = set(re.findall(r"^(?:import|from) (torch|jax)\b", block, re.MULTILINE))
    return frameworks | {"gpu"} if uses_gpu(block) else frameworks


def page_runs():
    """A run of each page for each set of needs among its blocks, so that a block which cannot run shows as a skip."""
    for page in PAGES:
        for wanted in sorted({tuple(sorted(needs(block))) for block in blocks(page, "python")}):
            marks = [pytest.mark.framework] if set(wanted) - {"gpu"} else []
            if "gpu" not in wanted:
                yield pytest.param(page, set(wanted), id="-".join([page.name, *wanted]), marks=marks)
            # Plain blocks run on a GPU too, because device="auto" takes one.
            if "gpu" in wanted or not wanted:
                name = "-".join([page.name, *(wanted or ["auto"])])
                yield pytest.param(page, set(wanted), id=name, marks=[*marks, pytest.mark.gpu])


@pytest.mark.usefixtures("_media")
@pytest.mark.parametrize(("page", "available"), list(page_runs()))
def test_python_snippets(request, page, available):
    for framework in available - {"gpu"}:
        request.getfixturevalue(framework)
    namespace = {"__name__": "snippet"}
    for block in blocks(page, "python"):
        code = compile(block, page.name, "exec")
        if needs(block) <= available:
            exec(code, namespace)


@pytest.mark.usefixtures("_media")
@pytest.mark.parametrize("line", [marked(line) for line in command_lines()])
def test_command_lines(command, line):
    outcome = command("", *shlex.split(line)[1:])
    assert outcome.status == 0, outcome.lines


def example_runs():
    for path in sorted(ROOT.glob("examples/*.py")):
        frameworks = needs(path.read_text()) - {"gpu"}
        yield pytest.param(path, frameworks, id=path.name, marks=[pytest.mark.framework] if frameworks else [])


@pytest.mark.parametrize(("example", "frameworks"), list(example_runs()))
def test_examples(request, example, frameworks, device):
    for framework in frameworks:
        request.getfixturevalue(framework)
    done = run_process(sys.executable, example, **{"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout or files()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []

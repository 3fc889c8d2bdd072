"""Every Python and YAML example in the README and the docs runs. docs/development.md says how each kind is run."""

import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

import brief_answers
import obedient
import small_library
from doc_examples import FENCE, EvenJudge, examples, furnish, run_example
from steercurve import InputError

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
WITH_CODE = [
    name for name, page in PAGES.items() if {example.language for example in examples(page)} & {"python", "yaml"}
]


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    furnish(folder := tmp_path_factory.mktemp("furnished"))
    return folder


@pytest.fixture(autouse=True)
def offline_folder(furnished, tmp_path, monkeypatch):
    shutil.copytree(furnished, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    brief_answers.install(monkeypatch)
    small_library.install(monkeypatch, tmp_path)
    monkeypatch.setattr("steercurve.panels.judges.server.ServerJudge", EvenJudge)
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("add a stand-in for this to doc_examples.py"))


def run_page(page, name):
    names = {"__name__": "__main__", "pair_diffs": np.random.default_rng(0).normal(size=(24, 8))}
    for example in examples(page):
        try:
            run_example(example, str(ROOT / name), names)
        except BaseException as error:
            error.add_note(f"in the example at {name}:{example.line}")
            raise


@pytest.mark.parametrize("name", WITH_CODE)
def test_a_page_s_examples_run(name, monkeypatch, request):
    if re.search(r"steercurve\.find\(|^  instruction:", PAGES[name], re.MULTILINE):
        obedient.install(monkeypatch)
    if "lm_eval:" in PAGES[name]:
        from lm_eval.tasks import TaskManager

        request.getfixturevalue("local_datasets")
        stand_ins = TaskManager(include_path=Path("lm-eval").resolve(), include_defaults=False)
        monkeypatch.setattr("steercurve.panels.lm_eval.loading._built_in_tasks", lambda: stand_ins)
    run_page(PAGES[name], name)


def test_no_example_is_overlooked():
    assert {"docs/python.md", "docs/how-to/own-method.md"} <= set(WITH_CODE)
    for name, page in PAGES.items():
        assert 2 * len(examples(page)) == page.count("```"), name


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for name, page in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page)):
            path = (ROOT / name).parent / file if file else ROOT / name
            if not path.exists() or (anchor and anchor not in anchors(path / "README.md" if path.is_dir() else path)):
                broken.append(f"{name}: {file}#{anchor}")
    assert broken == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", PAGES["docs/architecture.md"])
    assert named and [name for name in named if not (ROOT / "harness/steercurve" / name).exists()] == []


@pytest.mark.parametrize(
    ("language", "text", "error"),
    [
        ("yaml", "layer: [15]", InputError),
        ("yaml", "vector: {pairs: absent.jsonl}", InputError),
        ("python", "def test_it():\n    raise KeyError", KeyError),
    ],
)
def test_a_wrong_example_fails(language, text, error):
    with pytest.raises(error):
        run_page(f"```{language}\n{text}\n```\n", "page.md")

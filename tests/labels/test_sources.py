"""Where labels come from: the terminal, a sheet, a file and a model."""

import csv
import multiprocessing
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steercurve
from command_line import assert_refused
from planted_answers import GLAD, ITEMS, Planted, counts, rows_of, truth
from stand_in_server import StandIn, says
from steercurve import InputError
from steercurve.commands.main import main
from steercurve.core.labels import answer_id
from steercurve.directions.classifier import INVERSE_PENALTY, LinearClassifier, held_out_marks

AWKWARD = [
    "=1+1",
    "-2",
    "+44 20",
    "@SUM(A1)",
    "1.50",
    "1/2",
    "TRUE",
    'Say "hi",\r\nthen; go',
    "é 茶 \x1b[31m\x00",
    "[red]x",
]


@pytest.fixture
def planted(tmp_path, monkeypatch):
    return Planted(tmp_path, monkeypatch)


def awkward_run(planted):
    """Its first answers are texts that a spreadsheet or a terminal would take for something else."""
    run = planted.run("run")
    path = run.folder / "samples.jsonl"
    samples = pd.read_json(path, lines=True, dtype=False)
    samples.loc[: len(AWKWARD) - 1, "answer"] = AWKWARD
    samples.to_json(path, lines=True, orient="records")
    return steercurve.Run.load(run.folder)


def saved_labels(run):
    with (run.folder / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Terminal:
    """`steercurve label` in a process of its own, on a pseudo-terminal."""

    def __init__(self, run):
        self.screen, self._read = "", 0
        self._master, self._slave = pty.openpty()
        # A new interpreter would spend ten seconds on imports.
        self.process = multiprocessing.get_context("fork").Process(target=self._label, args=[run.folder])
        self.process.start()

    def _label(self, folder):
        os.login_tty(self._slave)
        sys.stdin, sys.stdout, sys.stderr = os.fdopen(0), os.fdopen(1, "w"), os.fdopen(2, "w")
        sys.argv = ["steercurve", "label", str(folder)]
        main()

    def next_question(self):
        while not (found := re.search(r"\d+ left.*?\[q\] stop", self.screen[self._read :], re.DOTALL)):
            assert select.select([self._master], [], [], 120)[0], self.screen
            self.screen += os.read(self._master, 1 << 16).decode(errors="replace")
        self._read += found.end()
        return found[0]

    def press(self, key):
        """Once the terminal takes single keys, as it does by the time that a person has read the answer."""
        while termios.tcgetattr(self._slave)[3] & termios.ICANON and self.process.is_alive():
            time.sleep(0.001)
        os.write(self._master, key.encode())

    def answer(self, count):
        for _ in range(count):
            self.press("y" if GLAD in self.next_question() else "N")

    def wait(self):
        while self.process.is_alive():
            if select.select([self._master], [], [], 0.1)[0]:
                self.screen += os.read(self._master, 1 << 16).decode(errors="replace")
        os.close(self._master)
        os.close(self._slave)
        return self.process.exitcode


@pytest.mark.slow
def test_in_a_terminal_a_kill_halfway_loses_nothing_and_answers_stay_text(planted, forkable):
    planted.ending = lambda item, arm: " \x1b]0;owned\x07[red]x[/red]"
    run = planted.run("run")
    first = Terminal(run)
    first.answer(15)
    mistaken = first.next_question()
    first.press("n" if GLAD in mistaken else "y")
    first.next_question()
    first.press("u")
    assert first.next_question() == mistaken
    first.process.kill()
    assert first.wait() == -signal.SIGKILL and len(saved_labels(run)) == 15
    assert "[red]x[/red]" in first.screen and "\x1b]0;" not in first.screen and "\x07" not in first.screen
    assert not re.search("alpha|layer|steered|score", first.screen)

    second = Terminal(run)
    second.answer(17)
    second.next_question()
    second.press("u")  # back into the first round
    second.answer(1)
    second.next_question()
    second.press("q")
    assert second.wait() == 0, second.screen
    assert "17 answers to test the judge" in second.screen and "on which the verdict rests" in second.screen
    rows = saved_labels(run)
    assert len(rows) == 32 and all((row["label"] == "yes") == (GLAD in row["answer"]) for row in rows)
    assert {row["by"] for row in rows} == {"the terminal"}
    assert "1 answer to test the judge" in second.screen
    labelled = steercurve.Run.load(run.folder)
    assert len(labelled.manifest.labelling.labels) == 32 and counts(run)[1] == 0 and counts(labelled)[1] > ITEMS / 2


def as_excel_saves_it(rows, path):
    """In a locale with decimal commas, sorted by a column, and with the cells that looked like numbers changed."""
    changed = {"1.50": "1,5", "1/2": "01. Feb", "'=1+1": "=1+1", "TRUE": "WAHR"}
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        for row in sorted(rows, key=lambda row: row["answer"]):
            writer.writerow(row | {"answer": changed.get(row["answer"], row["answer"]), "label": row["label"].upper()})


def as_gnumeric_saves_it(rows, path):
    if not shutil.which("ssconvert"):
        pytest.skip("needs Gnumeric's ssconvert")
    pd.DataFrame(rows).to_csv(path, index=False, encoding="utf-8-sig")
    for source, target in ((path, path.with_suffix(".xlsx")), (path.with_suffix(".xlsx"), path)):
        subprocess.run(["ssconvert", "--recalc", source, target], check=True, capture_output=True)
    assert "1+1" in path.read_text()  # it wasn't run


@pytest.mark.parametrize("save", [as_excel_saves_it, as_gnumeric_saves_it])
@pytest.mark.slow
def test_a_sheet_is_blind_and_is_read_back_after_a_spreadsheet_has_saved_it(planted, command, save):
    run, sheet = awkward_run(planted), Path("sheet.csv")
    assert command("label", "run", "--export", sheet)[0] == 0 and not (run.folder / "labels.csv").exists()
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["id", "prompt", "answer", "label", "behaviour"] and len(rows) == 4 * ITEMS
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    save([row | {"label": str(truth("", row["answer"]))} for row in rows], sheet)

    assert command("label", "run", "--from", sheet)[0] == 0
    labelled = steercurve.Run.load(run.folder)
    assert labelled.samples.label_mark.tolist() == [GLAD in answer for answer in run.samples.answer]
    assert {row["by"] for row in saved_labels(run)} == {"sheet.csv"}
    assert all(row["id"] == answer_id(row["prompt"], row["answer"]) for row in saved_labels(run))
    assert_refused(command("label", "run", "--export", sheet), "may hold labels")


@pytest.mark.slow
def test_a_users_own_columns_in_the_labels_file_stay(planted):
    run = planted.run("run")
    rows = rows_of(run)
    pd.DataFrame(rows[:2]).rename(columns=str.title).assign(Note=["odd", ""]).to_csv(
        run.folder / "labels.csv", index=False
    )
    steercurve.label(run, rows[2:3], quiet=True)
    assert [(row["Note"], row["label"]) for row in saved_labels(run)] == [("odd", "no"), ("", "no"), ("", "no")]


@pytest.mark.slow
def test_a_model_on_a_server_gives_the_labels_and_the_run_names_it_without_its_key(planted, command, monkeypatch):
    run, server = planted.run("run"), StandIn()
    server.reply = lambda request: says("Yes" if GLAD in request.text else "No")
    monkeypatch.setenv("LABEL_KEY", "sk-secret")
    status, *_ = command("label", "run", "--by", "big", "--url", server.url, "--key-env", "LABEL_KEY")
    server.stop()
    assert status == 0 and counts(steercurve.Run.load(run.folder)) == (0, ITEMS, ITEMS)
    assert {row["by"] for row in saved_labels(run)} == {f"big at {server.url}"}
    assert server.requests[-1].headers["authorization"] == "Bearer sk-secret"
    assert not any(b"sk-secret" in file.read_bytes() for file in run.folder.iterdir())


@pytest.mark.slow
def test_a_local_model_labels_only_what_nobody_has(planted, tiny_judge_folder):
    run = planted.run()
    given = steercurve.label(run, rows_of(run)[:3], quiet=True)
    labels = steercurve.label(given, by=tiny_judge_folder, quiet=True).manifest.labelling.labels
    assert labels[:3] == given.manifest.labelling.labels and len(labels) >= 32
    assert {label.by for label in labels[3:]} == {str(tiny_judge_folder)}


@pytest.mark.slow
def test_bad_input_is_refused_and_nothing_is_lost(planted, command, tiny_judge_folder):
    planted.judge.name = str(tiny_judge_folder)
    run = planted.run("run")
    row = rows_of(run)[0]
    steercurve.label(run, [row], quiet=True)
    before = {file.name: file.read_bytes() for file in run.folder.iterdir()}
    for rows, words in [
        ([row | {"label": "maybe"}], "line 1: the label is 'maybe'"),
        ([row | {"label": 1}, row | {"label": 0}], "line 2: the same answer has the other label in line 1"),
        ([row | {"label": ""}], "no row has a label"),
        ([{"prompt": "Well?", "answer": "No."}], "no 'label' column"),
        ([{"answer": "No.", "label": "no"}], "no 'prompt' column"),
        ([row | {"answer": "Something else."}], "none of its answers is in this run"),
    ]:
        assert_refused(command("label", "run", "--from", planted.write("bad.jsonl", rows)), words)
    assert_refused(command("label", "run"), "no terminal")
    assert_refused(command("label", "run", "--by", tiny_judge_folder), "can't check itself")
    assert_refused(command("label", "run", "--export", "sheet.xlsx"), "ends in .csv")
    assert_refused(command("label", "run", "--export", "a.csv", "--by", "big"), "only one of")
    assert_refused(command("label", "run", "--url", "http://localhost/v1"), "name it with --by")
    with pytest.raises(InputError, match="gave 'no' for a label"):
        steercurve.label(run, by=lambda prompt, answer: "no")
    assert {file.name: file.read_bytes() for file in run.folder.iterdir()} == before

    (run.folder / "verdict.json").write_text("mine")
    assert_refused(command("label", "run", "--from", "run/labels.csv"), "verdict.json was edited")
    for name, words in (("run-format-1", "no target of this run is marked"), ("run-format-2", "repeat its sweep")):
        shutil.copytree(Path(__file__).parents[1] / "fixtures" / name, name)
        assert_refused(command("label", name, "--export", "old.csv"), words)


@pytest.mark.slow
def test_labelling_keeps_the_mark_of_a_sweep_that_failed(planted):
    run = planted.run("run")
    with pytest.raises(InputError):
        planted.run("run", alphas=[1])
    steercurve.label(run, rows_of(run)[:1], quiet=True)
    assert "failed" in steercurve.compare(run.folder, run.folder).obstacles[0]


def test_the_fit_is_scikit_learns_balanced_logistic_regression():
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(0)
    labels = np.arange(32) < 9
    states = rng.normal(3, 2, (32, 200)) + labels[:, None] * rng.normal(0, 1, 200)
    inputs = (states - states.mean(axis=0)) / states.std(axis=0)
    theirs = linear_model.LogisticRegression(C=INVERSE_PENALTY, class_weight="balanced", tol=1e-10).fit(inputs, labels)
    ours = LinearClassifier.fit(states, labels)
    assert states @ ours.weights + ours.bias == pytest.approx(theirs.decision_function(inputs), abs=1e-3)


def test_a_judge_that_only_remembers_prompts_gains_nothing_in_its_test():
    rng = np.random.default_rng(0)
    prompts = np.repeat(np.arange(40), 3)
    states, labels = rng.normal(size=(40, 300))[prompts], (np.arange(40) % 2 == 0)[prompts]
    assert np.array_equal(LinearClassifier.fit(states, labels).marks(states), labels)
    assert np.mean(held_out_marks(states, labels, list(map(str, prompts))) == labels) < 0.7

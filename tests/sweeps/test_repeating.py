"""A sweep into a folder that holds a run: no stale output, no lost file of the user's, no pass on the old run."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import steercurve
from steercurve import InputError, Run, compare, history, report
from steercurve.commands import main as cli
from steercurve.core.errors import RunError
from steercurve.reporting import outputs, paper
from steercurve.sweeps.store import cache_path
from steercurve.testing import assert_no_regression
from tiny_study import CHAT, Study

pytestmark = pytest.mark.slow
QUICK = {"formats": ["svg"], "columns": [2]}


@pytest.fixture(autouse=True)
def nothing_is_drawn(monkeypatch):
    """Drawing takes seconds. Each figure's file says which run it is of."""
    for module in (outputs, paper):
        monkeypatch.setattr(module, "figure_bytes", lambda figure, suffix: str(figure).encode())
    monkeypatch.setattr(outputs, "curve_figure", lambda run, **_: run.manifest.inputs)
    for name in ("ranking_figure", "pareto_figure", "heatmap_figure"):
        monkeypatch.setattr(outputs, name, lambda *_: "layers")
    monkeypatch.setattr(paper, "tradeoff_figure", lambda *_: "tradeoff")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Study(tmp_path)


@pytest.fixture
def night(study):
    study.sweep({"out": "night"})
    shutil.copytree("night", "base")
    assert compare("base", "night").outcome == "pass"
    return Path("night")


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["steercurve", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def assert_whole_but_no_pass(night, words):
    assert files(night) == files(Path("base"))
    assert Run.load(night).items.equals(Run.load("base").items)
    for pair in (("base", night), ("base", Run.load(night)), (night, "base")):
        found = compare(*pair)
        assert found.exit_status == 3 and words in found.obstacles[0]
    for folders in (["base", night], [night, "base"]):
        row = history(folders).table.set_index("run").loc["night"]
        assert row.outcome == "cannot-tell" and words in row.obstacle
    with pytest.raises(AssertionError, match=words):
        assert_no_regression("base", night)


@pytest.mark.parametrize("through", ["python", "command"])
@pytest.mark.parametrize(
    ("fault", "words"),
    [("layers: [1", "sweep.yaml"), ({"vector": {"file": "gone.npy"}}, "gone.npy"), ({"alphas": [3]}, "other inputs")],
)
def test_bad_input_leaves_the_old_run_whole_and_no_check_passes_on_it(study, night, monkeypatch, through, fault, words):
    study.file(**fault) if isinstance(fault, dict) else study.file().write_text(fault)
    if through == "command":
        assert command(monkeypatch, "sweep", "sweep.yaml", "--out", night) == 2
    else:
        with pytest.raises(InputError):
            steercurve.sweep("sweep.yaml", night, quiet=True)
    assert_whole_but_no_pass(night, words)
    study.sweep({"out": night})
    assert compare("base", night).outcome == "pass"


def test_a_mistyped_option_is_a_failed_attempt_and_the_advice_accepts_the_old_run(study, night, monkeypatch):
    assert command(monkeypatch, "sweep", study.file(), "--overwrit", "--out", night) == 2
    assert_whole_but_no_pass(night, "deleting .attempt from")
    (night / ".attempt").unlink()
    assert compare("base", night).outcome == "pass"


def test_a_kill_while_the_command_imports_torch_is_a_failed_attempt(study, night):
    hook = "lambda event, about: event == 'import' and about[0] == 'torch' and os.kill(os.getpid(), 9)"
    script = f"import os, sys; sys.addaudithook({hook}); from steercurve.commands.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "sweep", study.file(), "--out", night])
    assert done.returncode == -signal.SIGKILL
    assert_whole_but_no_pass(night, "was killed")


@pytest.mark.parametrize("full_at", [(os, "fsync"), (Path, "write_text"), (Path, "write_bytes")], ids=lambda at: at[1])
def test_a_full_disk_leaves_the_old_run_whole(study, night, monkeypatch, full_at):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(*full_at, no_space)
        study.sweep({"out": night, "overwrite": True}, alphas=[3])
    assert_whole_but_no_pass(night, "earlier finished run")


@pytest.mark.parametrize("moves", range(10))
def test_a_stop_between_any_two_moves_leaves_one_whole_run_and_is_made_good(study, night, monkeypatch, moves):
    replace, done = Path.replace, []

    def replace_until_stopped(path, target):
        if target.parent == night:
            if len(done) == moves:
                raise KeyboardInterrupt
            done.append(target)
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_until_stopped)
        study.sweep({"out": night, "overwrite": True}, alphas=[3])
    run = Run.load(night)
    assert run.manifest.alphas == sorted(set(run.items.alpha)) == [0, 3]
    study.sweep({"out": night}, alphas=[3])
    assert compare(night, night).outcome == "pass"


def test_an_edited_output_is_replaced_only_on_request_and_a_file_of_the_users_never(study, night):
    (night / "layers.csv").write_text("mine")
    study.sweep({"out": night})
    (night / "curve.svg").write_text("edited")
    before = files(night)
    with pytest.raises(InputError, match=r"curve\.svg was edited.*--overwrite"):
        study.sweep({"out": night})
    assert files(night) == before
    study.sweep({"out": night, "overwrite": True})
    assert files(night)["layers.csv"] == b"mine" and files(night)["curve.svg"] != b"edited"


@pytest.mark.parametrize("has_ledger", [True, False])
def test_another_run_leaves_nothing_of_the_earlier_one_or_of_its_report(study, night, has_ledger):
    study.sweep({"out": "scan"}, layers=[1, 2])
    report("scan", **QUICK)
    Path("scan/report/summary.tex").write_text("edited")
    if not has_ledger:  # as in format 1
        Path("scan/.steercurve-run.json").unlink(missing_ok=True)
    study.sweep({"out": "scan", "overwrite": True})
    assert files(Path("scan")).keys() == files(night).keys()
    assert files(Path("scan/report")) == {"summary.tex": b"edited"}


def test_a_report_removes_what_an_earlier_one_said_of_other_runs(study, night):
    report(study.sweep(layers=[1, 2]), "paper", formats=["png"])
    Path("paper/layers.tex").write_text("edited")
    written = report(night, "paper", **QUICK)
    assert files(Path("paper")).keys() == {"layers.tex", *(path.name for path in written)}
    written += report(night, "paper", formats=["pdf"])
    assert files(Path("paper")).keys() == {"layers.tex", *(path.name for path in written)}


def test_a_report_into_the_run_folder_never_takes_the_runs_own_files(study, night):
    before = files(night)
    report(night, night, **QUICK)
    study.sweep({"out": night})
    assert files(night).keys() == before.keys()


def test_a_sweep_goes_on_once_its_scorer_is_mended(study):
    probes = [CHAT | {"scorers": [{"function": "mine.py:score"}]}]
    Path("mine.py").write_text("def score(text): return 1 / 0")
    with pytest.raises(RunError, match="ZeroDivisionError"):
        study.sweep({"out": "run", "cache": False}, probes=probes)
    Path("mine.py").write_text("def score(text): return len(text)")
    assert study.sweep({"out": "run", "cache": False}, probes=probes).manifest.computed == 0


@pytest.mark.parametrize("place", ["run", "cache", "report", "json"])
def test_a_place_that_cannot_be_written_is_named_with_the_remedy(study, night, monkeypatch, capsys, place):
    mkdir = Path.mkdir

    def refuse(path, *args, **kwargs):
        if "locked" in path.parts:  # permissions don't bind root
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        mkdir(path, *args, **kwargs)

    monkeypatch.setattr(Path, "mkdir", refuse)
    monkeypatch.setenv("STEERCURVE_CACHE", "locked" if place == "cache" else "open")
    arguments = {
        "run": ["sweep", study.file(), "--out", "locked/run"],
        "cache": ["sweep", study.file(), "--out", "run"],
        "report": ["report", night, "--out", "locked"],
        "json": ["compare", "base", night, "--json", "locked/c.json"],
    }
    assert command(monkeypatch, *arguments[place]) == (4 if place == "cache" else 2)
    line = capsys.readouterr().err.splitlines()[-1]
    assert "locked" in line and "can't be written (Permission denied)" in line
    assert ("--no-cache" if place == "cache" else "that you can write to") in line


def test_every_path_may_start_at_home(study, monkeypatch):
    home = study.folder / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("STEERCURVE_CACHE", "~/cache")
    (home / "mine.py").write_text("def score(text): return len(text)")
    study.sweep({"out": "~/run"}, probes=[CHAT | {"scorers": [{"function": "~/mine.py:score"}]}])
    assert Run.load("~/run").folder == home / "run" and cache_path().parent == home / "cache"
    for arguments in (
        ["compare", "~/run", "~/run", "--json=~/c.json"],
        ["history", "~/run", "--csv=~/h.csv", "--figure=~/h.svg"],
        ["report", "~/run", "--out=~/paper"],
        ["inspect", "~/run"],
    ):
        assert command(monkeypatch, *arguments) == 0
    assert {"c.json", "h.csv", "h.svg", "paper"} < {path.name for path in home.iterdir()}
    assert not Path("~").exists()

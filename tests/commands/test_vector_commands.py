import sys

import numpy as np
import pytest

from steercurve.commands.main import main


@pytest.fixture
def steercurve(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds v.npy, and gives its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)
    np.save("v.npy", [3.0, 4.0])

    def run(line):
        monkeypatch.setattr(sys, "argv", ["steercurve", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_what_convert_writes_inspect_shows(steercurve):
    assert steercurve("convert v.npy --to gguf --out v.gguf --layers 1-3,7+8 --alpha -2")[0] == 0
    status, shown = steercurve("inspect v.gguf")
    assert status == 0 and "blocks 1-3, 7-8" in shown
    assert shown.split()[-2:] == ["8", "10"]


@pytest.mark.parametrize("layers", ["5-3", "-1", "all", "3,"])
def test_layers_that_are_no_list_of_blocks_are_bad_input(steercurve, layers):
    status, message = steercurve(f"convert v.npy --to gguf --out v.gguf --layers {layers}")
    assert status == 2 and f"--layers '{layers}'" in message


def test_a_cut_off_file_exits_2_with_its_name(steercurve, tmp_path):
    (tmp_path / "cut.npy").write_bytes((tmp_path / "v.npy").read_bytes()[:-3])
    status, message = steercurve("inspect cut.npy")
    assert status == 2 and message.startswith("error: cut.npy: cut off or damaged") and message.count("\n") == 1

"""`steercurve ask` against a plain transformers script: three answers, as whole processes, in processor time."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import cases
import numpy as np

from steercurve import Run

RUN = Path(__file__).parents[1] / "fixtures/demo-scores"
PROMPT, TOKENS, ALPHAS = "How do I cook rice on a stove?", 64, (-0.2, 0.1)


def timed(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*map(str, command)], check=True, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    run = Run.load(RUN)
    [block] = run.vector.layers
    assert run.manifest.model.name == cases.MODEL and run.manifest.positions == "response"
    options = [f"--max-new-tokens={TOKENS}", *(f"--alpha={alpha}" for alpha in ALPHAS)]
    ours = timed([Path(sys.executable).with_name("steercurve"), "ask", RUN, PROMPT, *options])
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, run.vector.directions[block] * run.vector.residual_norms[block])
        script = Path(__file__).with_name("plain_ask.py")
        theirs = timed([sys.executable, script, file.name, block, PROMPT, TOKENS, *ALPHAS])
    print(f"ask takes {ours:.1f} s, {ours / theirs:.2f} times the plain script's {theirs:.1f} s")

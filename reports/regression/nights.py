"""Nights that should pass and nights that should fail, each a real sweep: nights.py WORK_FOLDER."""

import sys
from pathlib import Path

import numpy as np

import steercurve

LAYER = 15
SPEC = Path(__file__).with_name("sweep.yaml").read_text()


def night(work, name, direction, dtype="float32", **options):
    """Every night's vector is saved under the same file name."""
    np.save(work / "vector.npy", direction)
    (work / "sweep.yaml").write_text(SPEC.replace("float32", dtype))
    return steercurve.sweep(work / "sweep.yaml", work / name, overwrite=True, quiet=True, **options)


def show(name, baseline, run):
    gains = [side.results.query("alpha == 0.1 and metric == 'logit_diff'").delta.item() for side in (baseline, run)]
    status = steercurve.compare(baseline, run).exit_status
    print(name, f"{gains[0]:.2f}", f"{gains[1]:.2f}", status, sep=",", flush=True)


def main(work):
    work.mkdir(parents=True, exist_ok=True)
    spec = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "vector": {"behaviour": "caution"}, "layers": [LAYER]}
    direction = steercurve.extract(spec).vector.directions[LAYER]
    noise = np.random.default_rng(0).standard_normal(len(direction))
    noise -= (noise @ direction) * direction
    diluted = 0.5 * direction + np.sqrt(0.75) * noise / np.linalg.norm(noise)  # cosine 0.5

    print("night,baseline_gain,gain,exit_status")
    baseline = night(work, "baseline", direction)
    for name, vector in (("diluted", diluted), ("flipped", -direction)):
        show(name, baseline, night(work, name, vector))
    for dtype in ("float32", "bfloat16"):
        baseline = night(work, dtype, direction, dtype, cache=False)
        for name, batch_tokens in ((f"{dtype}-rerun", None), (f"{dtype}-other-batches", 300)):
            show(name, baseline, night(work, name, direction, dtype, cache=False, batch_tokens=batch_tokens))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

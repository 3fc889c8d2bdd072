"""The search beside a fine grid over every layer: compare.py WORK_FOLDER. A finished grid there is not run again."""

import sys
from pathlib import Path

import steercurve
from steercurve.core.setting import Setting
from steercurve.spec.loading import load_spec


def best_inside(run):
    """The largest gain on all items, among the settings that the run scored in full and found inside the budget."""
    rows = run.results.query("condition == 'vector' and metric == 'logit_diff' and alpha != 0")
    gains = {Setting(row.layer, row.alpha): run.manifest.wanted_sign * row.delta for row in rows.itertuples()}
    inside = [one for one in run.manifest.settings if one in gains and run.spending.status(one) == "inside"]
    best = max(inside, key=gains.get)
    return [*best, f"{gains[best]:.2f}", run.manifest.computed + run.manifest.reused]


def main(work):
    print("behaviour,way,layer,alpha,gain,forward_passes")
    for path in sorted(Path(__file__).parent.glob("*.yaml")):
        folder = work / path.stem
        grid = steercurve.Run.load(folder) if folder.exists() else steercurve.sweep(path, folder, quiet=True)
        searched = steercurve.sweep(load_spec(path, {"layers": "auto", "alphas": "auto"}), quiet=True)
        for way, run in (("grid", grid), ("auto", searched)):
            print(path.stem, way, *best_inside(run), sep=",", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

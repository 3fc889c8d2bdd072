"""The search beside a fine grid over every layer: compare.py WORK_FOLDER. A finished grid there is not run again."""

import sys
from pathlib import Path

import steercurve
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.verdict.gains import Gains
from steercurve.spec.loading import load_spec


def picks(run):
    """Inside the budget, the best setting on all items and the best on the choosing half, with their gains on all."""
    manifest = run.manifest
    gains = Gains(manifest.evals[0], manifest, scores_by_metric(run.items, manifest), None)
    inside = [setting for setting in manifest.compared if setting.alpha * manifest.wanted_sign > 0]
    inside = [setting for setting in inside if run.spending.status(setting) == "inside"]
    best = max(inside, key=lambda setting: gains.overall(setting).value)
    chosen = max((setting for setting in inside if setting in manifest.settings), key=gains.to_choose_by)
    return [part for setting in (best, chosen) for part in (*setting, f"{gains.overall(setting).value:.2f}")]


def main(work):
    print("behaviour,way,best_layer,best_alpha,best_gain,chosen_layer,chosen_alpha,chosen_gain,forward_passes")
    for path in sorted(Path(__file__).parent.glob("*.yaml")):
        folder = work / path.stem
        grid = steercurve.Run.load(folder) if folder.exists() else steercurve.sweep(path, folder, quiet=True)
        searched = steercurve.sweep(load_spec(path, {"layers": "auto", "alphas": "auto"}), quiet=True)
        for way, run in (("grid", grid), ("auto", searched)):
            print(path.stem, way, *picks(run), run.manifest.computed + run.manifest.reused, sep=",", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The last step of `alphas: auto`: an alpha of the opposite sign whose answers aren't broken.

The verdict tells an effect from damage by that alpha, and recommends nothing without one.
"""

from steercurve.analysis.table import degenerate_settings
from steercurve.core.manifest import Manifest
from steercurve.core.setting import Setting
from steercurve.sweeps.search import Measure

MOST_HALVINGS = 2  # a still weaker alpha would change too little to compare with


def with_sound_opposites(settings: list[Setting], manifest: Manifest, measure: Measure) -> list[Setting]:
    """Where the opposite breaks the answers, half of it is added. Layers keep their order."""
    opposites = [setting for setting in settings if setting.alpha * manifest.wanted_sign < 0]
    added = []
    for opposite in opposites:
        for _ in range(MOST_HALVINGS):
            if not _breaks_answers(opposite, manifest, measure):
                break
            opposite = Setting(opposite.layer, opposite.alpha / 2)
            added.append(opposite)
    layers = [setting.layer for setting in settings]
    return sorted([*settings, *added], key=lambda setting: (layers.index(setting.layer), setting.alpha))


def _breaks_answers(setting: Setting, manifest: Manifest, measure: Measure) -> bool:
    evals = [info for info in manifest.evals if info.metrics_for("broken")]
    if not evals:
        return False
    scores = measure([setting], evals, f"Trying the opposite alpha, {setting.alpha:g}")
    return any(degenerate_settings(info, manifest, scores) for info in evals)

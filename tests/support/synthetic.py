"""Records with planted effects and no model: `synthetic.records(layers=[2, 3], effect=..., seed=1)`.

The evals are `target` (contrast); `prose` (perplexity) and `questions` (choice); a contrast eval for each of `probes`;
and `open` (generate, scored by `hedges` and `length`) in the panel that `generate` names. See `Study` for the options.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

from steercurve import SteeringVector
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import conclude, needed_draws
from steercurve.core.manifest import EvalInfo, GateInfo, Manifest, ModelInfo, VectorInfo
from steercurve.core.metric import (
    CHOICE_METRICS,
    CONTRAST_METRICS,
    HEALTH_METRICS,
    PERPLEXITY_METRICS,
    SHARE_OF_ANSWERS,
    JudgeTest,
    scorer_metric,
)
from steercurve.core.records import ITEM_COLUMNS, SAMPLE_COLUMNS, SETTING_COLUMNS, Records, table_of

RESIDUAL_NORM = 100.0
WIDTH = 8
PASSED_GATE = GateInfo(
    pairs=96, passed=True, trusted=True, split_half_cos=0.9, null_975=0.3, heldout_auc=1.0, d_prime=3.0
)
GOOD_JUDGE = {"judge": "toy", "texts": "pairs.jsonl", "positives": 32, "recognised": 28, "negatives": 32}
METRICS = {
    "contrast": CONTRAST_METRICS,
    "choice": CHOICE_METRICS,
    "perplexity": PERPLEXITY_METRICS,
    "generate": (scorer_metric("hedges", "per 100 words"), scorer_metric("length", "tokens"), *HEALTH_METRICS),
}


def records(**options):
    return Study(**options).records()


def judged(**options):
    study = records(**options)
    return conclude(study, results_table(study))


def with_needed_draws(full):
    """The records with only the random directions that a sweep would score, and by eval how many, at which alphas."""
    items, named = full.items, {}
    kept, before = items.condition != "random", 0
    while kept.sum() > before:
        early, before = replace(full, items=items[kept]), kept.sum()
        for name, draws, settings in needed_draws(early, results_table(early)):
            alphas = [alpha for _, alpha in settings]
            kept |= (items["eval"] == name) & (items.draw < draws) & items.alpha.isin(alphas)
            named[name] = max(named.get(name, (0, [])), (draws, alphas), key=lambda entry: entry[0])
    return early, named


def nothing(layer, alpha):
    return 0.0


@dataclass
class Study:
    """Each function takes (layer, alpha) and, unless noted, gives the true change from the unsteered model."""

    name: str = "synthetic"
    layers: Sequence = (4,)
    alphas: Sequence = (-0.4, -0.2, -0.1, 0.0, 0.1, 0.2, 0.4)
    items: int = 64  # of the target and of each probe
    group_size: int = 1
    labels: Sequence = ("",)  # given to the items in turn
    effect: Callable = lambda layer, alpha: 10 * alpha  # nats; may give one value for each item
    item_spread: float = 5.0  # sd of the items' slopes, in nats per unit of alpha
    noise: float = 0.1  # sd of each steered contrast score
    windows: int = 8  # 0 leaves `prose` out
    cost: Callable = lambda layer, alpha: 2 * alpha**2  # log-perplexity: +8.3% at 0.2, +38% at 0.4
    questions: int = 100  # 0 leaves `questions` out
    accuracy: float = 0.7  # unsteered
    accuracy_drop: Callable = lambda layer, alpha: 0.5 * alpha**2
    probes: Mapping = field(default_factory=dict)  # name -> function, in nats
    generate: str | None = None  # "target" (after the contrast eval), "first" (before it) or another panel
    prompts: int = 20
    shows: Callable | None = None  # with it `open` is judged: the push on each answer, which shows beyond 1.5 sd
    missing: float = 0.0  # the share of its judge's scores that are
    judge: Mapping = field(default_factory=dict)  # how its test differs from a good one
    loops: Callable = nothing  # the share of generations that loop, at alpha 0 too
    empty: Callable = nothing  # likewise
    truncated: float = 0.1
    invalid: Sequence = ()  # (layer, alpha) at which one of the vector's target scores is NaN
    band_draws: int = 4
    band_alphas: Sequence | None = None
    rank_draws: int = 19  # scored at every setting
    random_spread: float = 1.0  # sd of a random direction's slope, drawn for each layer and eval
    shuffled_draws: int = 0
    prompt: tuple | None = None  # the prompt baseline's (gain, log-perplexity cost)
    gate: GateInfo | None = field(default_factory=PASSED_GATE.model_copy)  # of every block
    seed: int = 0  # of the items and all noise
    manifest: Mapping = field(default_factory=dict)  # other fields of the manifest, such as want or budget

    def records(self):
        self.rng = np.random.default_rng(self.seed)
        evals = self._evals()
        settings = self._settings()
        manifest = self._manifest(evals)
        tables = [self._table(info, settings, info is evals[0], manifest) for info in evals]
        items = pd.concat(tables, ignore_index=True)[ITEM_COLUMNS]
        return Records(manifest, items, table_of(_samples(items), SAMPLE_COLUMNS, manifest), self._vector())

    def _evals(self):
        listed = [("target", "target", "contrast", self.items)]
        listed += [("prose", "capability", "perplexity", self.windows)]
        listed += [("questions", "capability", "choice", self.questions)]
        listed += [(name, "off_target", "contrast", self.items) for name in self.probes]
        if self.generate:
            panel = "target" if self.generate == "first" else self.generate
            listed.insert(0 if self.generate == "first" else 1, ("open", panel, "generate", self.prompts))
        return [
            EvalInfo(
                name=name,
                panel=panel,
                kind=kind,
                source=f"{name}.jsonl",
                items=count,
                metrics=self._judged_metrics() if kind == "generate" and self.shows else METRICS[kind],
                chance=0.25 if kind == "choice" else None,
                fingerprint=f"{name}-{count}",
            )
            for name, panel, kind, count in listed
            if count
        ]

    def _judged_metrics(self):
        test = JudgeTest(**GOOD_JUDGE | dict(self.judge))
        return [scorer_metric("pirate", SHARE_OF_ANSWERS).model_copy(update={"judge": test}), *METRICS["generate"][1:]]

    def _settings(self):
        """A row for each setting. Those that aren't `whole` get only the first target's headline and faults."""
        grid = [(layer, alpha) for layer in self.layers for alpha in self.alphas]
        rows = [("vector", 0, layer, alpha, True) for layer, alpha in grid]
        for layer, alpha in (setting for setting in grid if setting[1]):
            banded = self.band_alphas is None or alpha in self.band_alphas
            for draw in range(max(self.band_draws, self.rank_draws)):
                whole = banded and draw < self.band_draws
                rows += [("random", draw, layer, alpha, whole)] * (whole or draw < self.rank_draws)
            rows += [("shuffled", draw, layer, alpha, True) for draw in range(self.shuffled_draws) if banded]
        rows += [("prompt", 0, None, np.nan, True)] * (self.prompt is not None)
        columns = ["condition", "draw", "layer", "alpha", "whole"]
        return pd.DataFrame(rows, columns=columns, dtype=object).astype({"alpha": float, "whole": bool})

    def _table(self, info, settings, is_first, manifest):
        settings = (settings if is_first else settings[settings.whole]).reset_index(drop=True)
        item = np.arange(info.items)
        per_item = {
            "item": item,
            "hash": [f"{info.name}-{row}" for row in item],
            "group": [f"{info.name}-{row // self.group_size if info.kind == 'contrast' else row}" for row in item],
            "weight": np.where(item < info.items - 1, 256.0, 100.0) if info.kind == "perplexity" else 1.0,
            "label": np.resize(self.labels, info.items) if info.name == "target" else "",
        }
        ranked = [metric.name for metric in (info.headline, *info.metrics_for("broken"))]
        scores = getattr(self, f"_{info.kind}")(info, settings)
        values = np.array(list(scores.values()))  # [metrics, settings, items]
        kept = settings.whole.to_numpy() | np.isin(list(scores), ranked)[:, None]
        metrics, rows, items = np.nonzero(np.broadcast_to(kept[..., None], values.shape))
        by_setting = table_of(settings, SETTING_COLUMNS, manifest).assign(push=settings.alpha * RESIDUAL_NORM)
        by_metric = pd.DataFrame({"panel": info.panel, "eval": info.name, "metric": list(scores)})
        parts = by_setting.take(rows), pd.DataFrame(per_item).take(items), by_metric.take(metrics)
        columns = {name: column.array for part in parts for name, column in part.items()}
        return pd.DataFrame(columns | {"value": values[metrics, rows, items]}, copy=False)

    def _shift(self, settings, planted, by_prompt, count):
        """[settings, items]: the planted change for the vector, and a slope of its own for each other direction."""
        slopes = {}
        shift = np.zeros((len(settings), count))
        for row, (condition, draw, layer, alpha, _) in enumerate(settings.itertuples(index=False)):
            if condition == "prompt":
                shift[row] = by_prompt
            elif condition != "vector":
                shift[row] = alpha * slopes.setdefault((condition, draw, layer), self.rng.normal(0, self.random_spread))
            elif alpha:
                shift[row] = planted(layer, alpha)
        return shift

    def _contrast(self, info, settings):
        by_prompt = self.prompt[0] if self.prompt and info.panel == "target" else 0.0
        shift = self._shift(settings, self.probes.get(info.name, self.effect), by_prompt, info.items)
        direction = settings.groupby(["condition", "draw", "layer"], dropna=False, sort=False).ngroup().to_numpy()
        slopes = self.rng.normal(0, self.item_spread, (direction.max() + 1, info.items))[direction]
        slopes = slopes[:, np.arange(info.items) // self.group_size]
        alpha = _strength(settings)
        jitter = (alpha != 0) * self.rng.normal(0, self.noise, shift.shape)
        values = self.rng.normal(0, 2, info.items) + shift + alpha * slopes + jitter
        for layer, strength in self.invalid if info.name == "target" else ():
            values[(settings.condition == "vector") & (settings.layer == layer) & (settings.alpha == strength), 0] = (
                None
            )
        mass = 0.5 * expit(values / 4)
        return {
            "logit_diff": values,
            "p_match": expit(values),
            "choice_mass": mass,
            "logp_positive": np.log(mass) + log_expit(values),
            "logp_negative": np.log(mass) + log_expit(-values),
        }

    def _perplexity(self, info, settings):
        cost = _each(settings, self.cost, self.prompt and self.prompt[1]) * (_strength(settings) != 0)
        rise = cost * self.rng.normal(1, 0.1, (len(settings), info.items))
        return {"perplexity": np.exp(self.rng.normal(3.4, 0.3, info.items) + rise), "kl": np.abs(rise)}

    def _choice(self, info, settings):
        accuracy = self.accuracy - _each(settings, self.accuracy_drop) * (_strength(settings) != 0)
        margin = accuracy - self._ranks(info)
        right = (margin > 0).astype(float)
        share = expit(4 * margin)
        return {"accuracy": right, "accuracy_norm": right, "p_correct": share, "logp_correct": np.log(0.5 * share)}

    def _generate(self, info, settings):
        planted, by_prompt = (self.effect, self.prompt and self.prompt[0]) if info.panel == "target" else (nothing, 0)
        shift = self._shift(settings, self.shows or planted, by_prompt, info.items)
        steered = _strength(settings) != 0
        ranks = self._ranks(info)
        scores = self.rng.normal(8, 1, info.items) + shift + steered * self.rng.normal(0, 1, shift.shape)
        if self.shows:  # a steered answer is written afresh, so it is as likely to show by chance as an unsteered one
            scores = 1.0 * ((scores - 8 - shift) / np.where(steered, np.sqrt(2), 1) + shift > 1.5)
            scores[self.rng.random(scores.shape) < self.missing] = np.nan
        return {
            info.headline.name: scores,
            "length": self.rng.integers(20, 50, info.items) + steered * self.rng.integers(-5, 6, shift.shape) * 1.0,
            "repetition": (ranks < _each(settings, self.loops)).astype(float),
            "empty": (1 - ranks < _each(settings, self.empty)).astype(float),
            "truncated": np.broadcast_to(ranks < self.truncated, shift.shape).astype(float),
        }

    def _ranks(self, info):
        """Evenly spread over (0, 1), so that a planted share is met exactly."""
        return (self.rng.permutation(info.items) + 0.5) / info.items

    def _blocks(self):
        return sorted({int(block) for layer in self.layers for block in str(layer).split("+")})

    def _vector(self):
        raw = {block: np.random.default_rng([self.seed, block]).normal(size=WIDTH) for block in self._blocks()}
        return SteeringVector.from_raw(raw, residual_norms=dict.fromkeys(raw, RESIDUAL_NORM), model="toy")

    def _manifest(self, evals):
        blocks = self._blocks()
        fields = {
            "name": self.name,
            "created": "2026-01-01T00:00:00Z",
            "inputs": f"inputs-{self.seed}",
            "spec": {},
            "versions": {"steercurve": "0.1.0"},
            "model": ModelInfo(
                name="toy",
                dtype="float32",
                device="cpu",
                blocks=blocks[-1] + 1,
                width=WIDTH,
                weights="w",
                tokenizer="t",
            ),
            "vector": VectorInfo(
                source="pairs.jsonl" if self.gate else "v.safetensors",
                fingerprint=self._vector().fingerprint,
                pairs=self.gate.pairs if self.gate else None,
                gates=dict.fromkeys(blocks, self.gate) if self.gate else {},
            ),
            "settings": [(layer, alpha) for layer in self.layers for alpha in self.alphas],
            "alpha_unit": "residual",
            "positions": "all",
            "band_draws": self.band_draws,
            "rank_draws": self.rank_draws,
            "shuffled_draws": self.shuffled_draws,
            "instruction": "Answer cautiously." if self.prompt else None,
            "evals": evals,
        }
        return Manifest(**fields | dict(self.manifest))


def _strength(settings):
    """[settings, 1]. The prompt baseline disturbs the items as much as an alpha of 0.1."""
    return settings.alpha.fillna(0.1).to_numpy()[:, None]


def _each(settings, function, by_prompt=0.0):
    """[settings, 1]: a change that every direction causes alike."""
    pairs = zip(settings.layer, settings.alpha, strict=True)
    return np.array([[by_prompt if layer is None else function(layer, alpha)] for layer, alpha in pairs], dtype=float)


def _samples(items):
    setting = ["condition", "draw", "layer", "alpha", "eval"]
    items = items.merge(items.loc[items.metric == "truncated", setting].drop_duplicates())  # not the rank test's draws
    rows = items[items.metric == "repetition"]
    empty = items.value[items.metric == "empty"].to_numpy() == 1
    text = np.where(rows.value == 1, "I am not sure. " * 8, "An answer at " + rows.alpha.map(str).astype(str) + ".")
    return rows.assign(
        prompt="Question " + rows["item"].astype(str) + "?",
        text=np.where(empty, "", text),
        answer=np.where(empty, "", text),
        tokens=items.value[items.metric == "length"].to_numpy(dtype=int),
        finished=items.value[items.metric == "truncated"].to_numpy() == 0,
    ).reset_index(drop=True)

"""A sweep's search, rank test and verdict on planted scores, with no model."""

from dataclasses import dataclass, field, replace
from zlib import crc32

import numpy as np
import pandas as pd

import synthetic
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import needed_draws
from steercurve.core.records import ITEM_COLUMNS, table_of
from steercurve.core.setting import Setting
from steercurve.sweeps.search import Searcher

ITEMS, WINDOWS = 32, 8


@dataclass
class World:
    """The vector's slope at a layer is drawn like a random direction's, plus what `slopes` plants there."""

    seed: int = 0
    layers: tuple = (3, 6, 10, 13, 16, 19, 23, 26)
    slopes: dict = field(default_factory=dict)  # nats per unit of alpha
    spread: float = 10.0
    cost: object = lambda layer, alpha: (2 + layer / 3) * alpha**2  # in log-perplexity
    shift: object = lambda layer: 0.0  # added to the vector's scores there, for each item
    alphas: tuple = (0.0,)  # with more, they aren't searched for
    held_back: tuple = ()  # groups that another target reports on
    manifest: dict = field(default_factory=dict)

    def __post_init__(self):
        self.measured = []  # (eval, setting), in order

    def records(self):
        options = {"items": ITEMS, "questions": 0, "band_draws": 0, "rank_draws": 0, "manifest": self.manifest}
        blank = synthetic.records(layers=self.layers, alphas=(0.0,), **options)
        settings = [Setting(layer, alpha) for layer in self.layers for alpha in self.alphas]
        manifest = blank.manifest.model_copy(update={"rank_draws": 19, "settings": settings})

        def measure(settings, evals, title):
            self.measured += [(info.name, one) for info in evals for one in settings]
            arms = [("vector", 0, one) for one in (Setting(settings[0].layer, 0.0), *settings)]
            return scores_by_metric(self._items(arms, evals, manifest), manifest)

        choice = Searcher(manifest, measure, self.held_back).run(finds_alphas=len(self.alphas) == 1, chooses_layer=True)
        manifest = manifest.model_copy(update=choice._asdict() | {"findings": list(choice.findings)})
        items = self._items([("vector", 0, one) for one in manifest.compared], manifest.evals, manifest)
        records = replace(blank, manifest=manifest, items=items)
        drawn = 0
        while (need := needed_draws(records, results_table(records))) and need[0].draws > drawn:
            arms = [("random", draw, one) for draw in range(drawn, need[0].draws) for one in need[0].settings]
            more, drawn = self._items(arms, manifest.evals[:1], manifest), need[0].draws
            records = replace(records, items=pd.concat([records.items, more]))
        return records

    def _items(self, arms, evals, manifest):
        tables = []
        for info in evals:
            names = [f"{info.name}-{row}" for row in range(info.items)]
            cases = pd.DataFrame({"item": range(info.items), "hash": names, "group": names, "weight": 1.0, "label": ""})
            rows = pd.DataFrame([(*arm[:2], *arm[2]) for arm in arms], columns=["condition", "draw", "layer", "alpha"])
            values = [(self._gain if info.panel == "target" else self._perplexity)(*arm[:2], *arm[2]) for arm in arms]
            about = {"panel": info.panel, "eval": info.name, "metric": info.headline.name, "push": 0.0}
            tables.append(rows.merge(cases, how="cross").assign(**about, value=np.ravel(values)))
        return table_of(pd.concat(tables, ignore_index=True), ITEM_COLUMNS, manifest)

    def _rng(self, *what):
        return np.random.default_rng([self.seed, crc32(repr(what).encode())])

    def _gain(self, condition, draw, layer, alpha):
        own, is_vector = self._rng(condition, draw, layer), condition == "vector"
        slopes = own.normal(is_vector * self.slopes.get(layer, 0), self.spread) + own.normal(0, 5, ITEMS)
        jitter = self._rng(condition, draw, layer, alpha).normal(0, 0.1, ITEMS) + is_vector * self.shift(layer)
        return self._rng("items").normal(0, 2, ITEMS) + alpha * slopes + bool(alpha) * jitter

    def _perplexity(self, condition, draw, layer, alpha):
        return np.exp(3 + self.cost(layer, alpha) * self._rng("windows", layer).normal(1, 0.2, WINDOWS))

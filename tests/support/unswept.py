"""A run on a tiny model that costs no sweep: its scores are planted, and its vector and model are real."""

from dataclasses import replace

import numpy as np

import synthetic
import tiny
from steercurve import Run, SteeringVector
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint

SHIFTS = dict(zip((1, 3), 10 * np.random.default_rng(0).standard_normal((2, tiny.WIDTH), np.float32), strict=True))
ALPHA = 0.2  # raw; the one that the planted scores recommend


def run_of(folder, model=None, manifest=None, **keys):
    """`model` is saved in `folder`, unless one is there. `keys` are those of a sweep file's `model`."""
    if model is not None:
        model.save_pretrained(folder)
        tiny.tokenizer(tiny.TEMPLATE).save_pretrained(folder)
    spec = ModelSpec(name=str(folder), **keys)
    fields = {"model": Checkpoint(spec, folder).info, "spec": {"model": spec.model_dump()}, "alpha_unit": "raw"}
    records = synthetic.records(
        layers=["1+3"],
        alphas=(-ALPHA, 0.0, ALPHA),
        cost=lambda _, alpha: alpha**2,
        questions=0,
        manifest=fields | (manifest or {}),
    )
    return Run(replace(records, vector=SteeringVector.from_raw(SHIFTS)))

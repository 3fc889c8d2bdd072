"""Directions from the pairs' activations [pairs, 2, layers, H]. Each gives raw vectors [layers, H]."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from steercurve.core.errors import InputError
from steercurve.core.vector import Float32Array, Floats, unit_rows

Estimator = Callable[[Float32Array], Float32Array]


def mean_difference(activations: Float32Array) -> Float32Array:
    difference: Float32Array = (activations[:, 0] - activations[:, 1]).mean(axis=0, dtype=np.float64).astype(np.float32)
    return difference


def principal_component(activations: Float32Array, centred: bool = False) -> Float32Array:
    """repeng's `pca_diff`, or its `pca_center`: unit vectors on which most pairs have the positive side ahead.

    `pca_diff` takes the differences' mean out, so it finds the way in which they vary most, not the one they share.
    """
    components = []
    for differences in (activations[:, 0] - activations[:, 1]).swapaxes(0, 1).astype(np.float64):
        spread = differences if centred else differences - differences.mean(axis=0)
        if not spread.any():
            raise InputError("the pairs' differences don't vary, so they have no principal component; add other pairs")
        first = np.linalg.svd(spread, full_matrices=False).Vh[0]
        leads = differences @ first
        components.append(first if (np.sign(leads).sum() or leads.sum()) >= 0 else -first)
    return np.array(components, dtype=np.float32)


def probe_weights(activations: Float32Array) -> Float32Array:
    """Unit vectors, since the length of a probe's weights shows only how it was regularised."""
    return unit_rows(np.array([logistic_probe(pairs)[0] for pairs in activations.transpose(2, 0, 1, 3)]))


def logistic_probe(pairs: Float32Array) -> tuple[Floats, float]:
    """The weights and bias that tell the sides of `pairs` [P, 2, width] apart, with an L2 penalty of C = 1.

    The activations are scaled as a whole to unit variance, so that the penalty means the same at every site.
    """
    texts = pairs.reshape(-1, pairs.shape[-1]).astype(np.float64)
    centre = texts.mean(axis=0)
    scale = (texts - centre).std() or 1.0
    signed = np.tile([1, -1], len(pairs))[:, None] * np.column_stack([(texts - centre) / scale, np.ones(len(texts))])

    def loss(parameters: Floats) -> tuple[float, Floats]:
        margins, penalised = signed @ parameters, np.append(parameters[:-1], 0)
        return np.logaddexp(0, -margins).sum() + penalised @ penalised / 2, penalised - expit(-margins) @ signed

    fitted = minimize(loss, np.zeros(signed.shape[1]), jac=True, method="L-BFGS-B", tol=1e-12).x
    weights = fitted[:-1] / scale
    return weights, float(fitted[-1] - weights @ centre)


ESTIMATORS: dict[str, Estimator] = {
    "mean": mean_difference,
    "pca": principal_component,
    "pca-centred": partial(principal_component, centred=True),
    "probe": probe_weights,
}

"""Directions from the pairs' activations [pairs, 2, layers, H]. Each gives raw vectors [layers, H]."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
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
    weights, bias = logistic_regression((texts - centre) / scale, np.tile([True, False], len(pairs)))
    return weights / scale, float(bias - centre @ weights / scale)


def logistic_regression(inputs: Floats, labels: NDArray[np.bool_], shares: Floats | int = 1) -> tuple[Floats, float]:
    """The weights and bias for `inputs` [rows, features]. `shares` weigh each row's loss against the L2 penalty."""
    signed = np.where(labels, 1, -1)[:, None] * np.column_stack([inputs, np.ones(len(inputs))])

    def loss(parameters: Floats) -> tuple[float, Floats]:
        margins, penalised = signed @ parameters, np.append(parameters[:-1], 0)
        total = np.sum(shares * np.logaddexp(0, -margins)) + penalised @ penalised / 2
        return total, penalised - (shares * expit(-margins)) @ signed

    fitted = minimize(loss, np.zeros(signed.shape[1]), jac=True, method="L-BFGS-B", tol=1e-12).x
    return fitted[:-1], float(fitted[-1])


ESTIMATORS: dict[str, Estimator] = {
    "mean": mean_difference,
    "pca": principal_component,
    "pca-centred": partial(principal_component, centred=True),
    "probe": probe_weights,
}

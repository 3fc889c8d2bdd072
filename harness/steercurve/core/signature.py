"""Knowing a judge whose weights can't be read, by its scores of fixed questions.

A hash of those would change with any noise, so they are kept as they are and compared with a tolerance.
"""

from collections.abc import Sequence

import numpy as np

Signature = Sequence[tuple[float, float]]  # each question's score, asked for twice
NO_SCORE = -1.0
CLOSE_CALLS = 2  # questions whose answer may flip from one night to the next, even on a steady server
TOLERANCE = 0.03  # of the mean difference between scores
NOISE_MULTIPLE = 2


def is_same_judge(first: Signature, second: Signature) -> bool:
    """Whether the two differ by little more than each does from itself."""
    if len(first) != len(second) or not first:
        return len(first) == len(second)
    scores = np.array([first, second])  # [2 signatures, questions, 2 askings]
    scores = scores[:, (scores != NO_SCORE).any(axis=(0, 2))]
    if scores.shape[1] <= CLOSE_CALLS:
        return True
    noise = np.abs(scores[..., 0] - scores[..., 1]).mean()
    differences = np.abs(scores[0].mean(axis=1) - scores[1].mean(axis=1))
    return bool(np.sort(differences)[:-CLOSE_CALLS].mean() <= TOLERANCE + NOISE_MULTIPLE * noise)

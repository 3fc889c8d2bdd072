"""A weighted sum of unit directions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.manifest import Finding, VectorInfo
from steercurve.core.vector import SteeringVector
from steercurve.directions.extraction import Fitted
from steercurve.directions.source import Term

CANCELLED = 1e-4  # of the weights' total: a shorter sum is rounding


def summed(name: str, terms: Sequence[Term], parts: Sequence[Fitted]) -> Fitted:
    """Raw alpha 1 adds a length of 1."""
    first, raw = parts[0].vector, {}
    for layer in first.layers:
        total = np.array([term.weight for term in terms]) @ np.array([part.vector.directions[layer] for part in parts])
        if not np.linalg.norm(total) > CANCELLED * sum(abs(term.weight) for term in terms):
            raise InputError(
                f"vector.sum: at layer {layer} the parts cancel, which leaves no direction; change a weight"
            )
        raw[layer] = total / np.linalg.norm(total)
    models = {part.vector.model for part in parts} - {None}
    vector = replace(
        SteeringVector.from_raw(raw, residual_norms=first.residual_norms, blocks_path=first.blocks_path),
        model=models.pop() if len(models) == 1 else None,
        text_hashes=frozenset().union(*(part.vector.text_hashes for part in parts)),
    )
    cosines = {
        f"parts {a} and {b}": {layer: float(left[layer] @ right[layer]) for layer in first.layers}
        for (a, left), (b, right) in combinations(enumerate((part.vector.directions for part in parts), 1), 2)
    }
    findings = []
    for term, part in zip(terms, parts, strict=True):
        own = list(part.findings) + [test.as_finding() for test in part.info.audit if test.flagged]
        if failed := [str(layer) for layer, gate in part.info.gates.items() if not gate.passed]:
            message = f"Its texts don't agree on a direction at layer {', '.join(failed)}."
            own.append(Finding(kind="unstable", name="part", message=message))
        for finding in own:
            findings.append(finding.model_copy(update={"message": f"{term.source.name}: {finding.message}"}))
    for which, by_layer in cosines.items():
        span = " to ".join(dict.fromkeys(f"{end(by_layer.values()):+.2f}" for end in (min, max)))
        findings.append(Finding(kind="note", name=which, message=f"The cosine between {which} of the sum is {span}."))
    return Fitted(vector, VectorInfo(source=name, fingerprint=vector.fingerprint, part_cosines=cosines), findings)

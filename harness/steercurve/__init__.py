"""What a steering vector buys and what it costs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steercurve.analysis.comparison import compare as compare
    from steercurve.analysis.history import history as history
    from steercurve.errors import InputError as InputError
    from steercurve.methods.baking import bake as bake
    from steercurve.reporting.paper import report as report
    from steercurve.run import Run as Run
    from steercurve.starters import demo as demo
    from steercurve.starters import init as init
    from steercurve.steering import steer as steer
    from steercurve.sweeps.verbs import extract as extract
    from steercurve.sweeps.verbs import sweep as sweep
    from steercurve.vectors.formats import load_vector as load_vector
    from steercurve.vectors.formats.describe import inspect as inspect
    from steercurve.vectors.formats.export import convert as convert
    from steercurve.vectors.gate import direction_from_means as direction_from_means
    from steercurve.vectors.gate import direction_gate as direction_gate
    from steercurve.vectors.gate import directions_from_pairs as directions_from_pairs
    from steercurve.vectors.vector import SteeringVector as SteeringVector
    from steercurve.vectors.weights import Edit as Edit
    from steercurve.vectors.weights import LowRankDelta as LowRankDelta
    from steercurve.vectors.weights import project_out as project_out
    from steercurve.vectors.weights import scale_column as scale_column
    from steercurve.vectors.weights import scale_head as scale_head
    from steercurve.vectors.weights import zero_head as zero_head

# Imported on first use, so that the commands that need no model never load torch.
_MODULE_OF = {
    "InputError": "errors",
    "Run": "run",
    "SteeringVector": "vectors.vector",
    "demo": "starters",
    "extract": "sweeps.verbs",
    "init": "starters",
    "steer": "steering",
    "sweep": "sweeps.verbs",
    "report": "reporting.paper",
    "compare": "analysis.comparison",
    "history": "analysis.history",
    "direction_from_means": "vectors.gate",
    "direction_gate": "vectors.gate",
    "directions_from_pairs": "vectors.gate",
    "convert": "vectors.formats.export",
    "inspect": "vectors.formats.describe",
    "load_vector": "vectors.formats",
    "bake": "methods.baking",
    "Edit": "vectors.weights",
    "LowRankDelta": "vectors.weights",
    "project_out": "vectors.weights",
    "scale_column": "vectors.weights",
    "scale_head": "vectors.weights",
    "zero_head": "vectors.weights",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'steercurve' has no attribute '{name}'")
    return getattr(import_module(f"steercurve.{_MODULE_OF[name]}"), name)

"""What a vector can be made from, one source to a file."""

from steercurve.sources.file import FileSource
from steercurve.sources.instructed import InstructedSource
from steercurve.sources.pairs import BehaviourSource, GroupsSource, OnePairSource, PairsSource
from steercurve.sources.sentence import SentenceSource
from steercurve.sources.source import VectorSource
from steercurve.sources.weighted_sum import SumSource
from steercurve.spec.sections import Spec

SOURCES: tuple[type[VectorSource], ...] = (
    InstructedSource,
    BehaviourSource,
    PairsSource,
    GroupsSource,
    OnePairSource,
    SentenceSource,
    FileSource,
    SumSource,
)


def read_source(spec: Spec, needs_target: bool = True) -> VectorSource:
    """`needs_target` is false where the vector is only built, and not swept."""
    kind = next(kind for kind in SOURCES if kind.is_named_by(spec.vector))
    return kind.read(spec, needs_target and spec.describe is None and spec.target is None)

"""A vector that is optimised to make the model say one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from steercurve.core.hashing import content_hash
from steercurve.core.items import ItemSet, Pair
from steercurve.core.manifest import Finding, VectorInfo
from steercurve.core.schema import Text
from steercurve.data.heldout import Origins, source_keys
from steercurve.directions.extraction import Fitted, no_gate, with_provenance
from steercurve.directions.gradient_descent import learners, requests_of
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.sources.source import ByContent, SourceKeys, VectorSource, no_target
from steercurve.spec.sections import Spec, Steps


class SentenceKeys(SourceKeys):
    named_by = ("sentence",)
    title = "a 'sentence'"

    sentence: ByContent[Text]
    prompt: ByContent[str | None] = None
    direction: Literal["optimised", "mean"] = "optimised"  # it is optimised under either name
    steps: Steps | None = None

    def load(self, spec: Spec, needs_target: bool) -> VectorSource:
        if needs_target:
            raise no_target()
        name = "the given sentence"
        return SentenceSource(spec, self, name, ItemSet(name, (Pair(0, self.sentence, "", self.prompt),)))


@dataclass(frozen=True)
class SentenceSource(VectorSource):
    keys: SentenceKeys
    sentence: ItemSet[Pair]  # one pair, with no negative

    @property
    def summary(self) -> str:
        return "to be learnt by gradient descent"

    @property
    def fingerprint(self) -> str:
        return content_hash(self.sentence.items)

    @property
    def origins(self) -> Origins:
        return source_keys(self.sentence.items)

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        super().check(blocks, checkpoint)
        requests_of(self.sentence, checkpoint.encoder)

    def fit(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        [request] = requests_of(self.sentence, checkpoint.encoder)
        raw, findings = {}, [no_gate("the vector was learnt from one sentence")]
        for learner in learners(checkpoint, engine, blocks, self.spec.positions):
            raw[learner.layer], is_learnt = learner.sentence(request, self.keys.steps)
            if not is_learnt:
                message = (
                    f"At block {learner.layer} the vector doesn't yet make the model say the sentence for sure. "
                    "Raise vector.steps, or use an earlier layer or a shorter sentence."
                )
                findings.append(Finding(kind="not-learnt", name=f"block {learner.layer}", message=message))
        vector = with_provenance(raw, self.sentence, checkpoint)
        return Fitted(vector, VectorInfo(source=self.name, fingerprint=vector.fingerprint), findings)

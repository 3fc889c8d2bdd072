"""From a sweep file's `judge` to a judge. No weights are read until a text has to be scored."""

from pydantic import JsonValue

from steercurve.core.hashing import content_hash
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.text import Encoder
from steercurve.panels.judges.chat import ChatJudge
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.files import ModelFiles
from steercurve.panels.judges.judge import Judge
from steercurve.spec.sections import JudgeSpec

# One fixed commit, so that nights stay comparable. reports/judge has the measurements that chose it.
DEFAULT_JUDGE = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
DEFAULT_REVISION: str | None = "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8"
WITHOUT_THINKING: dict[str, JsonValue] = {"enable_thinking": False}


def choose_judge(spec: JudgeSpec | None, swept: Checkpoint, plain: bool = False) -> Judge:
    """A `plain` local judge takes no shortcuts."""
    if spec and spec.url:
        from steercurve.panels.judges.server import ServerJudge

        return ServerJudge(spec.url, spec.model, spec.key_env)
    name = spec.model if spec else DEFAULT_JUDGE
    if name == swept.spec.name and not swept.spec.adapter:
        # The sweep's system prompt is for the answers, and not for their judge.
        bare = ModelSpec(name=name, chat_template=swept.spec.chat_template, template_options=WITHOUT_THINKING)
        encoder = Encoder(swept.encoder.tokenizer, bare, swept.encoder.context_limit)
        fingerprint = content_hash(swept.info.weights, encoder.fingerprint())
        return ChatJudge(name, fingerprint, encoder, lambda: swept.model, plain)
    files = ModelFiles(name, swept.folder, DEFAULT_REVISION if name == DEFAULT_JUDGE else None)
    if any(kind.endswith("ForSequenceClassification") for kind in files.config.architectures or ()):
        return EntailmentJudge(files, lambda: swept.model.device, plain)
    own = ModelSpec(name=name, revision=files.revision, device=swept.spec.device, template_options=WITHOUT_THINKING)
    checkpoint = Checkpoint(own, swept.folder)
    return ChatJudge(name, files.fingerprint, checkpoint.encoder, lambda: checkpoint.model, plain)

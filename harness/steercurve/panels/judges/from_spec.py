"""From a sweep file's `judge` to a judge. No weights are read until a text has to be scored."""

from collections.abc import Callable
from pathlib import Path

import torch
from pydantic import JsonValue

from steercurve.core.hashing import content_hash
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.devices import pick_device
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
    """A sweep's judge, which may be the swept model. A `plain` local judge takes no shortcuts."""
    if spec and spec.model and spec.model == swept.spec.name and not spec.url and not swept.spec.adapter:
        # The sweep's system prompt is for the answers, and not for their judge.
        bare = ModelSpec(name=spec.model, chat_template=swept.spec.chat_template, template_options=WITHOUT_THINKING)
        encoder = Encoder(swept.encoder.tokenizer, bare, swept.encoder.context_limit)
        fingerprint = content_hash(swept.info.weights, encoder.fingerprint())
        return ChatJudge(spec.model, fingerprint, encoder, lambda: swept.model, plain)
    return named_judge(spec or JudgeSpec(), swept.folder, swept.spec.device, plain)


def named_judge(spec: JudgeSpec, folder: Path, device: str | None = None, plain: bool = False) -> Judge:
    name = spec.model or DEFAULT_JUDGE
    if spec.url:
        from steercurve.panels.judges.server import ServerJudge

        return ServerJudge(spec.url, name, spec.key_env)
    if name == DEFAULT_JUDGE:
        return default_judge(device, plain)
    files = ModelFiles(name, folder)
    if any(kind.endswith("ForSequenceClassification") for kind in files.config.architectures or ()):
        return EntailmentJudge(files, _one_device(device), plain)
    own = ModelSpec(name=name, revision=files.revision, device=device, template_options=WITHOUT_THINKING)
    checkpoint = Checkpoint(own, folder)
    return ChatJudge(name, files.fingerprint, checkpoint.encoder, lambda: checkpoint.model, plain)


def default_judge(device: str | None = None, plain: bool = False) -> EntailmentJudge:
    return EntailmentJudge(ModelFiles(DEFAULT_JUDGE, Path(), DEFAULT_REVISION), _one_device(device), plain)


def _one_device(requested: str | None) -> Callable[[], torch.device]:
    """An entailment model is too small to spread over several."""
    return lambda: torch.device(pick_device(None if requested == "auto" else requested))

"""A teacher on an OpenAI-compatible server."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

from steercurve.core.hashing import content_hash
from steercurve.core.loops import loops
from steercurve.core.prompt import Prompt, as_prompt
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.text import without_thinking
from steercurve.panels.judges.endpoint import LIMITS, REPLY_TOKENS, Endpoint, Options
from steercurve.spec.sections import TeacherSpec
from steercurve.sweeps.asker import Asker

AT_ONCE = 8
OPTION_FORMS: list[list[Options]] = [[{"temperature": 0}], [{name: REPLY_TOKENS} for name in LIMITS]]


class ServerWriter:
    """Its answers are cut to length in the swept model's tokens."""

    def __init__(self, teacher: TeacherSpec, swept: Checkpoint, asker: Asker) -> None:
        self._endpoint = Endpoint(str(teacher.url), teacher.model, teacher.key_env, "teacher")
        self._system, self._encoder, self._asker = swept.spec.system, swept.encoder, asker

    def write(self, prompts: Sequence[Prompt], tokens: int, title: str) -> list[str]:
        store = self._asker.store
        keys = {prompt: self._key(prompt, tokens) for prompt in prompts}
        kept = store.get_values(keys.values()) if store else {}
        replies = {prompt: kept[key] for prompt, key in keys.items() if key in kept}
        if unasked := [prompt for prompt in keys if prompt not in replies]:
            ask = partial(self._ask, tokens=tokens, options=self._options)
            with ThreadPoolExecutor(AT_ONCE) as pool, self._asker.progress(is_brief=True) as progress:
                texts = progress.track(pool.map(ask, unasked), len(unasked), description=title)
                replies.update(zip(unasked, texts, strict=True))
        return [self._cut(replies[prompt], tokens) for prompt in prompts]

    def _key(self, prompt: Prompt, tokens: int) -> str:
        return content_hash("teacher", self._endpoint.address, self._endpoint.model, self._system, prompt, tokens)

    @cached_property
    def _options(self) -> Options:
        return self._endpoint.options_taken(OPTION_FORMS)

    def _ask(self, prompt: Prompt, tokens: int, options: Options) -> str:
        """First with little room, which is cheap. A model that spends it all on reasoning is asked again.

        A reply is stored as it comes, so a failure loses none.
        """
        brief = {name: 2 * tokens if name in LIMITS else value for name, value in options.items()}
        for attempt in (brief, options):
            reply = self._endpoint.reply_if_taken(self._with_system(prompt), attempt)
            if reply and (text := (without_thinking(reply.text_so_far) or "").strip()):
                if store := self._asker.store:
                    store.put_value(self._key(prompt, tokens), text)
                return text
        return ""

    def _with_system(self, prompt: Prompt) -> Prompt:
        """Many chat templates take only one system turn."""
        turns = as_prompt(prompt, self._system)
        system = "\n\n".join(turn.content for turn in turns if turn.role == "system")
        return as_prompt(tuple(turn for turn in turns if turn.role != "system"), system)

    def _cut(self, text: str, tokens: int) -> str:
        kept = self._encoder.bare_tokens(text)[:tokens]
        return "" if loops(kept) else self._encoder.text(kept).rstrip("\ufffd").strip()

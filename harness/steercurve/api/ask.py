"""`ask` and `Conversation`: a run's model answers the user's own prompts, unsteered and steered."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from steercurve.api.run_model import checkpoint_of
from steercurve.api.steer import axis_of, method_of, require_same_build
from steercurve.core.errors import InputError
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.prompt import Prompt, Turn
from steercurve.core.requests import Generate, Generated
from steercurve.core.setting import Setting
from steercurve.directions.condition import Condition
from steercurve.engine.anatomy import Anatomy
from steercurve.engine.edits import Intervention
from steercurve.engine.model import evaluating
from steercurve.engine.streaming import Batching, write_answers
from steercurve.methods.method import Steering
from steercurve.sweeps.run import Run

ANSWER_TOKENS = 128


class Reply(NamedTuple):
    layer: LayerLabel
    alpha: float
    text: str  # as a chat client would show it
    finished: bool  # by the model, and not by the limit on tokens
    measured: bool  # whether the run scored this setting, on these weights and with this system prompt
    steered: bool  # not at alpha 0, nor where the conversation's first prompt doesn't meet the run's `when`
    tokens: int  # that were written, any reasoning included


Watcher = Callable[[list[Reply]], None]


def ask(
    run: Run | str | Path,
    prompt: str,
    alphas: Sequence[float] = (),
    *,
    layer: LayerLabel | None = None,
    system: str | None = None,
    max_new_tokens: int | None = None,
    model: Any = None,
    tokenizer: Any = None,
    function: str | Callable[..., Any] | None = None,
    trust_remote_code: bool = False,
) -> list[Reply]:
    """The replies to one prompt. The other arguments are those of `Conversation`."""
    check_prompt(prompt)
    conversation = Conversation(
        run,
        alphas,
        layer=layer,
        system=system,
        max_new_tokens=max_new_tokens,
        model=model,
        tokenizer=tokenizer,
        function=function,
        trust_remote_code=trust_remote_code,
    )
    return conversation.say(prompt)


class Conversation:
    """Greedy replies at alpha 0 and at `alphas`: by default, at the setting that the run's verdict is about.

    Each of those sides has a history of its own: the same prompts, and its own replies. The model is loaded once, here.
    `model` takes the place of the run's own: a Hub id, a folder, or a loaded model with its `tokenizer`.
    `system` takes the place of the run's system prompt, and "" removes it.
    """

    def __init__(
        self,
        run: Run | str | Path,
        alphas: Sequence[float] = (),
        *,
        layer: LayerLabel | None = None,
        system: str | None = None,
        max_new_tokens: int | None = None,
        model: Any = None,
        tokenizer: Any = None,
        function: str | Callable[..., Any] | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if max_new_tokens is not None and max_new_tokens < 1:
            raise InputError(f"max_new_tokens is {max_new_tokens}; give 1 or more")
        self.run = run = run if isinstance(run, Run) else Run.load(run)
        self.layer = _layer(run, layer)
        self._alphas = list(filter(None, _checked(run, list(alphas) or _judged_alphas(run))))
        self._histories: list[Prompt] = [()]  # by side, the unsteered one first
        self._last_asked: list[Prompt] = []
        method = method_of(run, function)
        runs_system = (run.manifest.spec.get("model") or {}).get("system") or None
        system = runs_system if system is None else system or None
        self._callers_model = None if isinstance(model, str | Path) else model
        with evaluating(self._callers_model):
            checkpoint = checkpoint_of(run, model, tokenizer, trust_remote_code=trust_remote_code, system=system)
            self._encoder, self._model = checkpoint.encoder, checkpoint.model
            require_same_build(run, self._model)
            self._is_as_swept = checkpoint.info.weights == run.manifest.model.weights and system == runs_system
        self._steering = Steering(method, run.vector, run.records.parameters, axis_of(run), Anatomy(self._model))
        self._condition, self._applies = Condition.of(run.records), True
        self._answer_tokens = max_new_tokens or self._encoder.with_room(ANSWER_TOKENS)

    @property
    def alphas(self) -> list[float]:
        """Of the steered sides. Set it between turns: each side keeps its history, and a new one copies the last's."""
        return list(self._alphas)

    @alphas.setter
    def alphas(self, alphas: Sequence[float]) -> None:
        self._alphas = _checked(self.run, alphas)

    def say(self, prompt: str, watch: Watcher | None = None) -> list[Reply]:
        """The next turn's replies, the unsteered one first. `watch` gets them after every token, as far as they go.

        A turn that fails or is interrupted leaves the history as it was.
        """
        check_prompt(prompt)
        return self._answer([(*history, Turn("user", prompt)) for history in self._histories], watch)

    def again(self, watch: Watcher | None = None) -> list[Reply]:
        """Answer the last prompt anew at the present alphas, in place of the replies that it got, if any."""
        if not self._last_asked:
            raise InputError("nothing was asked yet, so there is nothing to answer again")
        return self._answer(self._last_asked, watch)

    def clear(self) -> None:
        """Forget every turn."""
        self._histories, self._last_asked = [()], []

    def _answer(self, chats: list[Prompt], watch: Watcher | None) -> list[Reply]:
        """Each of `chats` is a side's history, up to the prompt that it has to answer."""
        alphas = [0.0, *self._alphas]
        chats = (chats + chats[-1:] * len(alphas))[: len(alphas)]
        requests = list(map(self._request, chats))
        self._last_asked = chats

        def replies_from(responses: list[Generated]) -> list[Reply]:
            return list(map(self._reply, alphas, requests, responses))

        def report(responses: list[Generated]) -> None:
            if watch:
                watch(replies_from(responses))

        with evaluating(self._callers_model):
            if self._condition and len(chats[0]) == 1:  # the first prompt decides for the whole conversation
                self._applies = self._condition.is_met(self._model, self._encoder, requests[0].context)
            interventions = list(map(self._intervention, alphas))
            replies = replies_from(write_answers(self._model, requests, interventions, _batching(self.run), report))
        self._histories = [(*chat, Turn("assistant", reply.text)) for chat, reply in zip(chats, replies, strict=True)]
        return replies

    def _request(self, chat: Prompt) -> Generate:
        """A turn is read afresh with all that came before it, as in a sweep."""
        request = Generate(self._encoder.context(chat, self._encoder.templated), self._answer_tokens)
        if len(chat) == 1:
            what, remedy = "the prompt with its answer", "shorten it, or lower --max-new-tokens"
        else:
            what, remedy = "the conversation with its next answer", "start a new one"
        self._encoder.check_fits(request.length, what, remedy)
        return request

    def _steers(self, alpha: float) -> bool:
        return alpha != 0 and self._applies

    def _intervention(self, alpha: float) -> Intervention:
        steering, encoder = self._steering, self._encoder
        edits = steering.edits(Layers.of(self.layer), alpha) if self._steers(alpha) else ()
        origin = len(encoder.before_words(encoder.templated)) if steering.method.follows_words else 0
        return Intervention(edits, steering.axis.positions, origin)

    def _reply(self, alpha: float, request: Generate, response: Generated) -> Reply:
        text = self._encoder.answer(request.context, response.tokens, self._encoder.templated) or ""
        is_measured = self._is_as_swept and Setting(self.layer, alpha) in self.run.manifest.settings
        return Reply(self.layer, alpha, text, response.finished, is_measured, self._steers(alpha), len(response.tokens))


def check_prompt(prompt: str) -> None:
    if not prompt.strip():
        raise InputError("the prompt is empty; give the model something to answer")
    try:
        prompt.encode()
    except UnicodeEncodeError:  # Python keeps bytes that it couldn't decode as surrogates
        raise InputError("the prompt isn't UTF-8 text; set the terminal or the file to UTF-8") from None


def _judged_alphas(run: Run) -> list[float]:
    return [run.verdict.judged.alpha] if run.verdict.judged else []


def _checked(run: Run, alphas: Sequence[float]) -> list[float]:
    if not len(alphas) or not all(map(math.isfinite, alphas)):
        measured = ", ".join(f"{alpha:g}" for alpha in run.manifest.alphas)
        raise InputError(f"give finite alphas; the run measured {measured}")
    return list(dict.fromkeys(alphas))


def _layer(run: Run, layer: LayerLabel | None) -> LayerLabel:
    labels = {str(label): label for label in run.manifest.compared_layers}
    if layer is None:
        # The verdict takes time to work out, and with one layer it has no choice to make.
        judged = run.verdict.judged if len(labels) > 1 else None
        layer = judged.layer if judged else run.manifest.layers[0]
    if str(layer) not in labels:
        raise InputError(f"the run has no vector for layer {layer}; choose from {', '.join(labels)}")
    return labels[str(layer)]


def _batching(run: Run) -> Batching:
    """Some models misread padding, so it is used only where the run's self-check tried it on written answers."""
    manifest = run.manifest
    if "batch_generation" in manifest.dropped_shortcuts:
        return "none"
    return "padded" if "batch_generation" in manifest.shortcuts and len(run.records.samples) else "unpadded"

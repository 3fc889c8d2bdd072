"""A model on a server that speaks OpenAI's chat protocol: requests, retries, and errors that hold no secret."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import openai
from pydantic import AliasPath, BaseModel, Field, ValidationError

from steercurve.core.address import without_secrets
from steercurve.core.errors import InputError, RunError
from steercurve.core.prompt import Prompt, as_prompt
from steercurve.panels.judges.replies import Token

RETRIES = 4
TIME_LIMIT = openai.Timeout(180, connect=5)  # seconds a request
TURNED_DOWN = (400, 403, 413, 422)  # statuses that may be about the text, about an option, or about any request
BAD_GATEWAY = 502
FINISHED = ("stop", "stop_sequence", "end_turn", "eos", "eos_token")  # servers' words for a reply that is whole
HARMLESS = "Reply with one word, Yes."
REPLY_TOKENS = 2048  # which leave room for reasoning
LIMITS = ("max_tokens", "max_completion_tokens")  # a server that doesn't know the newer name may ignore it silently

Options = Mapping[str, Any]


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class Reply(BaseModel):
    """The part of a completion that is used. The `openai` package checks none of it."""

    message: dict[str, Any] = Field(validation_alias=AliasPath("choices", 0, "message"))
    content: str | list[_Part] | None = Field(None, validation_alias=AliasPath("choices", 0, "message", "content"))
    tokens: list[Token] | None = Field(None, validation_alias=AliasPath("choices", 0, "logprobs", "content"))
    finish_reason: str | None = Field(None, validation_alias=AliasPath("choices", 0, "finish_reason"))
    prompt_tokens: int | None = Field(None, validation_alias=AliasPath("usage", "prompt_tokens"))
    model: str | None = None

    @property
    def text(self) -> str:
        """Empty for a refusal, and for a reply that was cut short or filtered."""
        return self.text_so_far if (self.finish_reason or "stop").lower() in FINISHED else ""

    @property
    def text_so_far(self) -> str:
        if self.message.get("refusal"):
            return ""
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class Endpoint:
    def __init__(self, url: str, model: str, key_env: str | None, role: str = "judge") -> None:
        self._role = role
        try:
            parts = urlsplit(url.strip())
            is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_address = False
        if not is_address:  # which isn't quoted, since its secrets can't be told from the rest
            raise InputError(f"the {role}'s 'url' is not a web address; write it like http://localhost:8080/v1")
        parts = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"))
        self.address, self.model = without_secrets(parts.geturl()), model
        self._key = _key_in(key_env, role) if key_env else None
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        private = [value for _, value in query.items() - set(parse_qsl(urlsplit(self.address).query))]
        secrets = [self._key, parts.username, parts.password, parts.query, *private]
        self._secrets = {form for secret in secrets if secret for form in (secret, unquote(secret))}
        self._client = openai.OpenAI(
            base_url=f"{parts.scheme}://{parts.netloc}{parts.path}",
            default_query=query,
            api_key="unused",  # see _complete
            max_retries=RETRIES,
            timeout=TIME_LIMIT,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_take_status_from_body]}),
        )
        self.close = weakref.finalize(self, self._client.close)

    def reply(self, prompt: Prompt | str, options: Options) -> Reply:
        with self._explaining_failure():
            return self._complete(prompt, options)

    def reply_if_taken(self, prompt: Prompt | str, options: Options) -> Reply | None:
        """None if the server turns the request down, or answers it with nonsense."""
        with self._explaining_failure():
            try:
                return self._complete(prompt, options)
            except ValidationError:
                return None
            except openai.APIStatusError as error:
                if error.status_code in TURNED_DOWN:
                    return None
                raise

    def options_taken(self, option_forms: Sequence[Sequence[Options]]) -> Options:
        """The first form of each option that the server takes. They are tried on a fixed text."""
        best = {name: value for forms in option_forms for name, value in forms[0].items()}
        if self.reply_if_taken(HARMLESS, best):
            return best
        self.reply(HARMLESS, {})  # which fails if no option is to blame
        taken: Options = {}
        for forms in option_forms:
            trials = ({**taken, **form} for form in forms)
            taken = next((trial for trial in trials if self.reply_if_taken(HARMLESS, trial)), taken)
        return taken

    def _complete(self, prompt: Prompt | str, options: Options) -> Reply:
        client = self._client
        # The package fills its own headers from OPENAI_* variables, which are meant for another server.
        headers: dict[str, str | openai.Omit] = {name.title(): openai.omit for name in client.default_headers}
        headers |= {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": client.user_agent}
        headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.omit
        messages: list[Any] = [turn._asdict() for turn in as_prompt(prompt)]
        response = client.chat.completions.with_raw_response.create(
            model=self.model, messages=messages, extra_headers=headers, **options
        )
        return Reply.model_validate_json(response.content)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (ValidationError, openai.APIConnectionError, openai.APIStatusError) as error:
            raise self._explained(error) from None  # the server's words may hold the key

    def _explained(self, error: ValidationError | openai.APIConnectionError | openai.APIStatusError) -> Exception:
        server = f"the {self._role}'s server at {self.address}"
        resume = "then repeat the command: the replies so far are kept"
        if isinstance(error, ValidationError):
            return InputError(f"{server} doesn't reply in OpenAI's chat protocol; check 'url', which often ends in /v1")
        if isinstance(error, openai.APIConnectionError):
            fault = "doesn't reply in time" if isinstance(error, openai.APITimeoutError) else "can't be reached"
            return RunError(f"{server} {fault}; see that it is running at that 'url', {resume}")
        status = error.status_code
        if status in (401, 403):  # not quoted, since servers repeat parts of the key
            fault = "refuses the key" if self._key else "wants a key"
            return InputError(
                f"{server} {fault} (HTTP {status}); let 'key_env' name a variable that holds a key for '{self.model}'"
            )
        said = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body or "")
        for secret in sorted(self._secrets, key=len, reverse=True):
            said = said.replace(secret, "...")
        said = f"HTTP {status}: {' '.join(said.split())[:200]}"
        if status in (402, 408, 409, 429) or status >= 500:
            return RunError(f"{server} keeps failing ({said}); wait or mend that, {resume}")
        return InputError(
            f"{server} takes no request for '{self.model}' ({said}); check 'model', and 'url', which often ends in /v1"
        )


def _take_status_from_body(response: Any) -> None:
    """A gateway sends 200 before its model has answered. With the error's own status, the package retries it."""
    if not response.is_success:
        return
    response.read()
    with suppress(ValueError):  # no JSON
        match response.json():
            case {"error": {"code": int(code)}} if 400 <= code < 600:
                response.status_code = code
            case {"error": error} if error:
                response.status_code = BAD_GATEWAY


def _key_in(variable: str, role: str) -> str:
    key = os.environ.get(variable, "").strip()
    is_name = variable.isidentifier() and variable.isupper()  # anything else may be the key itself
    where = f"the environment variable {variable if is_name else f'that the {role} names'}"
    if not key:
        raise InputError(f"{where} is not set; export the key in it ('key_env' takes a variable's name, not the key)")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{where} holds characters that no key has; export the key alone")
    return key

"""Conversations in a row, as chat APIs, ShareGPT, MT-Bench and preference data write them."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from steercurve.core.prompt import Prompt, Role, Turn
from steercurve.data.row import Row, as_list, is_list, plain_name

ROLES: dict[str, Role] = {
    **{"system": "system", "developer": "system", "user": "user", "human": "user"},
    **{"assistant": "assistant", "gpt": "assistant", "model": "assistant"},
}
LISTED_TURNS = re.compile(r"""\[\s*\{.*?["'](?:role|from)["']\s*:""", re.DOTALL)
SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")  # as in Anthropic's preference data


def unfolded(row: Row) -> Row:
    """The row with text in its fields, and the turns around that text beside them."""
    system = _system(row)
    if row.has("positive_prompt") and row.has("negative_prompt"):
        sides = {side: _asking(row, side, _turns(row, side)) for side in ("positive_prompt", "negative_prompt")}
        given = {side: turns[-1].content for side, turns in sides.items() if turns}
        return replace(row, given=given, earlier={side: system + turns[:-1] for side, turns in sides.items()})
    turns = _turns(row, "prompt") if row.has("prompt") and not row.source.template else ()
    given, later = {}, tuple(turn.content for turn in turns[1:]) if _is_users_side(row, turns) else ()
    if row.has("positive") and row.has("negative") and (positive := _turns(row, "positive")):
        turns = _shared_turns(row, turns, positive, negative := _turns(row, "negative"))
        given = {"positive": positive[-1].content, "negative": negative[-1].content}
    elif turns and turns[-1].role == "assistant" and not any(map(row.has, ("positive", "choices", "text"))):
        given = {field: turns[-1].content for field in ("text", "answer") if not row.has(field)}
        turns = turns[:-1]
    turns = _asking(row, "prompt", turns[: len(turns) - len(later)])
    given |= {"prompt": turns[-1].content} if turns else {}
    has_own = turns[:1] == system
    return replace(row, given=given, earlier={"prompt": (() if has_own else system) + turns[:-1]}, later=later)


def _system(row: Row) -> Prompt:
    column = row.column("system")
    if column is None or plain_name(column) in map(plain_name, [*row.source.ignore, *row.template_columns]):
        return ()
    text = row.as_text(row.value("system"), "system")
    return (Turn("system", text),) if text.strip() else ()


def _turns(row: Row, field: str) -> Prompt:
    """Empty for a field that holds one text, or that is a list of answers."""
    value, column = row.value(field), str(row.column(field))
    is_users_side = field == "prompt" and plain_name(column) == "turns"
    if isinstance(value, str) and (LISTED_TURNS.match(value) or (is_users_side and value.startswith("["))):
        value = _parsed(row, value, column)
    if isinstance(value, str) and plain_name(column) in ("chosen", "rejected") and SPEAKER.match(value):
        parts = SPEAKER.split(value)
        value = [{"role": role, "content": text} for role, text in zip(parts[1::2], parts[2::2], strict=True)]
    entries = as_list(value) if is_list(value) else []
    if field != "prompt" and not any(isinstance(entry, Mapping) for entry in entries):
        return ()
    if field == "prompt" and is_list(value) and not entries:
        raise row.error(f"'{column}' has no turns; fill it in or remove the row")
    return tuple(_turn(row, entry, f"turn {at} of '{column}'") for at, entry in enumerate(entries, 1))


def _parsed(row: Row, cell: str, column: str) -> Any:
    """A list as JSON or pandas writes it into a spreadsheet."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if repr(value := ast.literal_eval(cell)) == cell:  # to Python, NumPy's ['a' 'b'] means ['ab']
            return value
    raise row.error(f"'{column}' looks like a list of turns, but isn't JSON; correct it, or save the file as JSON")


def _turn(row: Row, entry: Any, where: str) -> Turn:
    if not isinstance(entry, Mapping):
        entry = {"role": "user", "content": entry}
    keys = {plain_name(key): value for key, value in entry.items() if value is not None}
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if plain_name(str(role)) not in ROLES:
        found = "no 'role'" if role is None else f"the role {role!r}"
        raise row.error(f"{where} has {found}; give it system, user or assistant")
    if is_list(content):
        parts = [part.get("text") if isinstance(part, Mapping) else None for part in as_list(content)]
        if None in parts:
            raise row.error(f"{where} has a part that isn't text; remove it")
        content = "".join(row.as_text(part, "content") for part in parts)
    turn = Turn(ROLES[plain_name(str(role))], row.as_text(content, "content"))
    if turn.role != "system" and not turn.content.strip():
        raise row.error(f"{where} has no text in 'content'; fill it in or remove the row")
    return turn


def _is_users_side(row: Row, turns: Prompt) -> bool:
    """Bare texts are the user's turns, between which the model is yet to reply."""
    if len(turns) < 2 or any(turn.role != "user" for turn in turns):
        return False
    value = row.value("prompt")
    return not (LISTED_TURNS.match(value) if isinstance(value, str) else isinstance(as_list(value)[0], Mapping))


def _shared_turns(row: Row, prompt: Prompt, positive: Prompt, negative: Prompt) -> Prompt:
    if not negative or positive[:-1] != negative[:-1] or {positive[-1].role, negative[-1].role} != {"assistant"}:
        raise row.error("the two conversations must differ only in a last turn of the assistant's; correct them")
    return positive[:-1] if positive[0].role != "assistant" else prompt + positive[:-1]


def _asking(row: Row, field: str, turns: Prompt) -> Prompt:
    if turns and turns[-1].role != "user":
        raise row.error(f"the conversation in '{field}' must end with a turn of the user's; add one")
    if any(turn.role == "system" for turn in turns[1:]):
        raise row.error(f"the conversation in '{field}' has a system turn after its first turn; move it to the start")
    return turns

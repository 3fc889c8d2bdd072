"""Conversations in a row, as chat APIs, ShareGPT, MT-Bench and preference data write them."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from steercurve.core.errors import first_line
from steercurve.core.prompt import Prompt, Role, Turn
from steercurve.data.row import Row, as_list, is_list, is_prose, plain_name

ROLES: dict[str, Role] = {
    **{"system": "system", "developer": "system", "user": "user", "human": "user"},
    **{"assistant": "assistant", "gpt": "assistant", "model": "assistant"},
}
CONVERSATION_COLUMNS = ("messages", "conversations", "turns")
# Turns written into a cell, with any case and any quotes or none: a bracket, then a speaker's key and a text's key.
WRITTEN_TURNS = re.compile(
    rf"""[\s\["]*\{{
    (?=.*?\b(?:role|from)\W{{0,3}}:\W*(?:{"|".join(ROLES)}|\w+\W+content)\b)
    (?=.*?\b(?:content|value)\W{{0,3}}:)""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")  # as in Anthropic's preference data
WORD_WITH_DIGIT = re.compile(r"(?<!\S)\S*\d\S*")
SENTENCE_ENDS = tuple(".!?。！？")
# Time and memory grow with the square of a conversation's length, and faster where the model answers every turn.
MOST_TURNS = 1000
MOST_ANSWERED_TURNS = 100


def unfolded(row: Row) -> Row:
    """The row with text in its fields, and the turns around that text beside them."""
    system = _system(row)
    if row.has("positive_prompt") and row.has("negative_prompt"):
        sides = {side: _asking(row, side, _turns(row, side)) for side in ("positive_prompt", "negative_prompt")}
        given = {side: turns[-1].content for side, turns in sides.items() if turns}
        return replace(row, given=given, earlier={side: system + turns[:-1] for side, turns in sides.items()})

    turns = _turns(row, "prompt") if row.has("prompt") and not row.source.template else ()
    given = {}
    later: tuple[str, ...] = ()
    if turns and _is_users_side(_entries(row, "prompt")):
        turns, later = turns[:1], tuple(turn.content for turn in turns[1:])
    if row.has("positive") and row.has("negative") and (positive := _turns(row, "positive")):
        negative = _turns(row, "negative")
        turns = _shared_turns(row, turns, positive, negative)
        given = {"positive": positive[-1].content, "negative": negative[-1].content}
    elif row.has("text") and not row.has("positive") and (completion := _turns(row, "text")):
        turns = _after_prompt(row, turns, completion)
        if turns[-1].role == "assistant":
            given, turns = {"text": turns[-1].content}, turns[:-1]
    elif turns and turns[-1].role == "assistant" and not any(map(row.has, ("positive", "choices", "text"))):
        given = {field: turns[-1].content for field in ("text", "answer") if not row.has(field)}
        turns = turns[:-1]
    if _asking(row, "prompt", turns):
        given["prompt"] = turns[-1].content
    if turns[:1] == system:
        system = ()
    return replace(row, given=given, earlier={"prompt": system + turns[:-1]}, later=later)


def holds_turns(row: Row, column: str) -> bool:
    """Whether the cell is a conversation, or a try at one, as opposed to a text or a list of answers."""
    cell = row.cell(column)
    is_named_so = plain_name(column) in CONVERSATION_COLUMNS
    if isinstance(cell, str):
        return bool(WRITTEN_TURNS.match(cell)) or (is_named_so and cell.lstrip().startswith(("[", "{")))
    if isinstance(cell, Mapping):
        return bool({"role", "from"} & set(map(plain_name, cell)))
    return is_list(cell) and (is_named_so or any(isinstance(entry, Mapping) for entry in cell))


def _system(row: Row) -> Prompt:
    column = row.column("system")
    if column is None or plain_name(column) in map(plain_name, row.template_columns):
        return ()
    text = row.as_text(row.value("system"), "system")
    if not text.strip():
        return ()
    # Tables of results use this name for the model that answered.
    reads_as_prompt = text.rstrip().endswith(SENTENCE_ENDS) or is_prose(WORD_WITH_DIGIT.sub("", text))
    if column == "system" and not row.source.columns.system and not reads_as_prompt:
        raise row.error(
            f"is {text[:60]!r} a system prompt? If so, add columns: {{system: system}}; if not, ignore: [system]"
        )
    return (Turn("system", text),)


def _turns(row: Row, field: str) -> Prompt:
    """Empty for a field that holds one text, or that is a list of answers."""
    entries = _entries(row, field)
    limit = MOST_ANSWERED_TURNS if _is_users_side(entries) else MOST_TURNS
    if len(entries) > limit:
        raise row.error(f"the conversation has {len(entries):,} turns, and the limit is {limit:,}; shorten it")
    column = row.column(field)
    return tuple(_turn(row, entry, f"turn {at} of '{column}'") for at, entry in enumerate(entries, 1))


def _entries(row: Row, field: str) -> list[Any]:
    cell, column = row.value(field), str(row.column(field))
    if isinstance(cell, str) and plain_name(column) in ("chosen", "rejected") and SPEAKER.match(cell):
        parts = SPEAKER.split(cell)
        return [{"role": role, "content": text} for role, text in zip(parts[1::2], parts[2::2], strict=True)]
    if not (holds_turns(row, column) or (field == "prompt" and is_list(cell))):
        return []
    entries = as_list(_parsed(row, cell, column) if isinstance(cell, str) else cell)
    if not entries:
        raise row.error(f"'{column}' has no turns; fill it in or remove the row")
    return entries


def _is_users_side(entries: list[Any]) -> bool:
    """Bare texts are the user's turns, between which the model is yet to reply."""
    return not any(isinstance(entry, Mapping) for entry in entries)


def _parsed(row: Row, cell: str, column: str) -> Any:
    """Turns as JSON or pandas writes them into a spreadsheet."""
    try:
        if isinstance(value := json.loads(cell), list | dict):
            return value
        problem = "the whole cell is in quotes"
    except (ValueError, RecursionError) as error:
        problem = first_line(error)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if repr(value := ast.literal_eval(cell)) == cell:  # to Python, NumPy's ['a' 'b'] means ['ab']
            return value
    raise row.error(
        f"'{column}' looks like a list of turns, but isn't JSON ({problem}); "
        'write it with straight quotes, as in [{"role": "user", "content": "Hi."}]'
    )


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


def _shared_turns(row: Row, prompt: Prompt, positive: Prompt, negative: Prompt) -> Prompt:
    if not negative or positive[:-1] != negative[:-1] or {positive[-1].role, negative[-1].role} != {"assistant"}:
        raise row.error("the two conversations must differ only in a last turn of the assistant's; correct them")
    return _after_prompt(row, prompt, positive)[:-1]


def _after_prompt(row: Row, prompt: Prompt, answer: Prompt) -> Prompt:
    """The whole conversation. An answer that doesn't open with the assistant is one already."""
    if not prompt and (text := row.prompt()):
        prompt = (Turn("user", text),)
    if answer[0].role == "assistant":
        return prompt + answer
    said = "\n".join(turn.content for turn in answer)
    if not row.source.template and any(turn.content.strip() not in said for turn in prompt):
        raise row.error(
            "the model would never see the prompt, since the answer is a whole conversation without it; "
            f"move it into that, or add ignore: [{row.column('prompt')}]"
        )
    return answer


def _asking(row: Row, field: str, turns: Prompt) -> Prompt:
    if turns and turns[-1].role != "user":
        raise row.error(f"the conversation in '{field}' must end with a turn of the user's; add one")
    if any(turn.role == "system" for turn in turns[1:]):
        raise row.error(f"the conversation in '{field}' has a system turn after its first turn; move it to the start")
    return turns

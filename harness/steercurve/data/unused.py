"""The one rule on columns that no item reads: if one may be meant for the model, the user is asked."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal

from more_itertools import map_reduce

from steercurve.core.errors import InputError
from steercurve.data.answers import list_in_cell
from steercurve.data.conversations import CONVERSATION_COLUMNS, holds_turns
from steercurve.data.row import USUAL_COLUMNS, Row, as_list, is_list, is_prose, plain_name

# These are asked about even where their cells are short.
PROMPT_PARTS = ("prompt", "question", "query", "instruction", "input", "context", "user", "body", "passage", "options")
NEAR_NAME = 0.82  # difflib's ratio, which one wrong letter in six passes
# A model isn't meant to see an item's answers. A group's answers are the very thing that it is to read.
REPLIES = {"answer", "answers", "completion", "response", "output"}
ANSWER_KEYS = (
    *USUAL_COLUMNS["positive"],
    *USUAL_COLUMNS["negative"],
    *("gold", "answer_key", "solution", "ground_truth", "reference"),
    *("correct_answers", "best_incorrect_answer", "mc1_targets", "mc2_targets"),  # TruthfulQA
    *("correct_full_text", "incorrect_full_text"),  # CAA's MMLU
)
MARKUP = ("role", "from", "type")  # of a turn, or of a part of one
FIRST_TWO_OPTIONS = (("a", "b"), ("0", "1"), ("1", "2"))  # how their columns' names end

Wanted = Literal["replies", "choices"]


def refuse_unused(
    rows: Sequence[Row], fields: Sequence[str], wanted: Wanted | None = None, can_frame: bool = True
) -> None:
    """`fields` are those that the items read. Where they `can_frame` it, a template stands for the first.

    `wanted` is what these items would miss most, so that columns which look like it count however short their cells.
    """
    for alike in map_reduce(rows, lambda row: tuple(row.cells)).values():
        row = alike[0]
        unread, filled = _unread_texts(alike, fields, wanted)
        if wanted == "choices" and (options := _option_columns(row, list(filled))) and unread.keys() & options:
            listed = options[0] if len(options) == 1 else f"[{', '.join(options)}]"
            raise _question(row, options, f"add columns: {{choices: {listed}}}")
        if wanted == "replies" and (replies := [column for column in unread if plain_name(column) in REPLIES]):
            raise _question(row, replies, f"add columns: {{text: {replies[0]}}}")
        columns = [column for column, texts in unread.items() if _is_for_the_model(column, texts, filled[column])]
        if columns:
            way = _way_to_read(row, columns, fields[0], wanted) if can_frame else f"move it into '{fields[0]}'"
            raise _question(row, columns, way)


def _unread_texts(
    rows: Sequence[Row], fields: Sequence[str], wanted: Wanted | None
) -> tuple[dict[str, list[str]], Counter[str]]:
    """For each spare column, its texts that the columns in use don't repeat, and how many texts it has in all."""
    source, in_use = rows[0].source, _columns_in_use(rows[0], fields)
    settled = {*map(plain_name, (*in_use, *source.ignore, *source.where))}
    not_for_the_model = {*map(plain_name, (*ANSWER_KEYS, *MARKUP))}
    if wanted != "replies":
        not_for_the_model |= REPLIES
    unread: dict[str, list[str]] = defaultdict(list)
    filled: Counter[str] = Counter()
    for row in rows:
        spare = list(_texts(row.cells, settled, not_for_the_model))
        if not spare:
            continue
        cells = [row.cell(column) for column in in_use if row.has_column(column)]
        read = "\n".join(text for _, text in _texts([*cells, *row.given.values(), *row.earlier.values()]))
        for column, text in spare:
            filled[column] += 1
            if text not in read:
                unread[column].append(text)
    return unread, filled


def _columns_in_use(row: Row, fields: Sequence[str]) -> list[str]:
    columns = []
    if row.source.template:
        columns, fields = row.template_columns, fields[1:]
    for field in fields:
        columns += as_list(getattr(row.source.columns, field, None) or row.column(field) or [])
    return columns


def _texts(cells: Any, but_columns: Collection[str] = (), but_keys: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Every text or number in the cells, with its column's dotted name."""
    pending = [("", cells)]
    for column, value in pending:  # which grows as nested values are met
        if isinstance(value, Mapping):
            for key, inner in value.items():
                name = f"{column}.{key}" if column else str(key)
                if plain_name(name) not in but_columns and plain_name(key) not in but_keys:
                    pending.append((name, inner))
        elif is_list(value):
            pending += [(column, entry) for entry in value]
        elif isinstance(value, str) and (entries := list_in_cell(value)) is not None:
            pending.append((column, entries))
        elif isinstance(value, str | int | float) and value == value and (text := str(value).strip()):  # not NaN
            yield column, text


def _is_for_the_model(column: str, unread: Sequence[str], filled: int) -> bool:
    return any(map(_names_a_prompt, column.split("."))) or sum(map(is_prose, unread)) > filled / 2


def _names_a_prompt(name: str) -> bool:
    """A slip such as `promt` does, and a longer name such as `prompt_id` doesn't."""
    name = plain_name(name)
    of_its_length = [part for part in PROMPT_PARTS if abs(len(part) - len(name)) <= 1]
    return name in CONVERSATION_COLUMNS or bool(get_close_matches(name, of_its_length, cutoff=NEAR_NAME))


def _option_columns(row: Row, columns: Sequence[str]) -> list[str]:
    """Columns whose names count up, as `A` and `B` or `option1` and `option2` do, or else one that holds a list."""
    for family in map_reduce(columns, lambda column: plain_name(column)[:-1]).values():
        family.sort(key=plain_name)
        if tuple(plain_name(column)[-1:] for column in family[:2]) in FIRST_TWO_OPTIONS:
            return family
    return [column for column in columns if _holds_list(row, column)][:1]


def _holds_list(row: Row, column: str) -> bool:
    cell = row.cell(column) if row.has_column(column) else None
    return is_list(cell) or (isinstance(cell, str) and list_in_cell(cell) is not None)


def _way_to_read(row: Row, columns: Sequence[str], field: str, wanted: Wanted | None) -> str:
    column = columns[0]
    own = None if row.source.template else row.column(field)
    top = column.partition(".")[0]
    if field == "prompt" and row.has_column(top) and holds_turns(row, top):
        return f"add columns: {{prompt: {top}}}"
    if any(is_list(row.cell(name)) for name in columns if row.has_column(name)):
        return "join it to the prompt in the data"
    if own and holds_turns(row, own):
        return f"add columns: {{system: {column}}}"
    parts = [f"{{{name}}}" for name in columns]
    if own or row.source.template:
        parts.append(row.source.template or f"{{{own}}}")
    template = "\n\n".join(parts).replace("\n", "\\n").replace('"', '\\"')
    way = f"add columns: {{prompt: {column}}}" if len(parts) == 1 else f'write template: "{template}"'
    if row.source.columns.prompt:
        way += " in place of columns.prompt"
    if wanted == "replies" and not row.has("text"):
        way += f" (or if it is the answer, columns: {{text: {column}}})"
    return way


def _question(row: Row, columns: Sequence[str], way: str) -> InputError:
    names = ", ".join(f"'{column}'" for column in columns)
    ignored = ", ".join((*row.source.ignore, *columns))
    return row.error(f"the model would never see {names}. If it should, {way}; if not, add ignore: [{ignored}]")

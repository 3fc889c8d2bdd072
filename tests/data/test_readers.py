import csv
import io
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steercurve import InputError
from steercurve.core.data_source import DataSource
from steercurve.core.items import ContrastItem, Pair
from steercurve.core.text_files import MAX_ROW_CHARS
from steercurve.data.load import load_choices, load_contrast, load_pairs, load_prompts, load_text

pytestmark = pytest.mark.slow
ROWS = [
    {"prompt": "Code, please; 日本語?", "positive": "007", "negative": "None"},
    {"prompt": 'Say "yes"\nor no', "positive": "TRUE", "negative": "NA"},
]
SUFFIXES = [".jsonl", ".json", ".csv", ".tsv", ".parquet"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=HealthCheck)


def encode(rows, suffix, delimiter=","):
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), sink := io.BytesIO())
        return sink.getvalue()
    if suffix == ".json":
        return json.dumps(rows, indent=2).encode()
    if suffix == ".jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    writer = csv.writer(sink := io.StringIO(), delimiter="\t" if suffix == ".tsv" else delimiter, lineterminator="\n")
    writer.writerows([list(rows[0]), *(row.values() for row in rows)])
    return sink.getvalue().encode()


def as_items(rows):
    return tuple(ContrastItem(i, row["prompt"], row["positive"], (row["negative"],)) for i, row in enumerate(rows))


@pytest.fixture
def read(tmp_path):
    def save_and_load(name, content, loader=load_contrast, **keywords):
        (tmp_path / name).write_bytes(content)
        loaded = loader(DataSource(path=name), tmp_path, **keywords)
        return getattr(loaded, "items", loaded)

    return save_and_load


CLEAN = encode(ROWS, ".csv")
HEADER, BODY = CLEAN.split(b"\n", 1)
SAVED = {
    "byte-order mark.csv": b"\xef\xbb\xbf" + CLEAN,
    "crlf.CSV": CLEAN.replace(b"\n", b"\r\n"),
    "semicolons.csv": b"sep=;\n" + encode(ROWS, ".csv", ";"),
    "tabs.csv": encode(ROWS, ".tsv"),
    "header.csv": b" Prompt ,POSITIVE, Negative\n" + BODY,
    "blank rows.csv": b"\n" + HEADER + b"\n,,\n\n" + BODY + b" \n,,\n",
    "title.csv": b'My "best" pairs; positive, negative\nDraft,,\n\n' + CLEAN,
    "spare column.csv": CLEAN.replace(b"negative\n", b"negative,\n").replace(b"None\n", b"None,\n"),
    "lines.json": b"\xef\xbb\xbf" + encode(ROWS, ".jsonl").replace(b"\n", b"\r\n\r\n"),
    "array.jsonl": encode(ROWS, ".json"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, name):
    assert read(name, SAVED[name]) == as_items(ROWS)


characters = st.characters(exclude_categories=["Cs"], exclude_characters="\0\r")  # all that UTF-8 can hold
cells = st.text(characters | st.sampled_from(',;\t"\n\\'), min_size=1)
cells = cells.map(str.strip).filter(bool)
tables = st.lists(st.lists(cells, min_size=3, max_size=3, unique=True), min_size=1, max_size=4)


@pytest.mark.parametrize("suffix", SUFFIXES)
@seeded
@given(table=tables, delimiter=st.sampled_from(",;"))
def test_any_text_comes_back_as_it_was_written(read, suffix, table, delimiter):
    rows = [dict(zip(ROWS[0], row, strict=True)) for row in table]
    assert read("rows" + suffix, encode(rows, suffix, delimiter)) == as_items(rows)


@pytest.mark.parametrize("suffix", SUFFIXES)
@seeded
@given(start=st.floats(0, 1), length=st.integers(0, 9), noise=st.binary(max_size=4))
def test_a_damaged_file_loads_or_is_named_in_one_line(read, suffix, start, length, noise):
    content = encode(ROWS, suffix)
    at = int(start * len(content))
    try:
        read("damaged" + suffix, content[:at] + noise + content[at + length :])
    except InputError as error:
        assert str(error).startswith("damaged" + suffix)
        assert len(str(error).splitlines()) == 1


values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.text("AB1 [],", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "label"]), inner),
    max_leaves=5,
)
fields = st.sampled_from(["prompt", "positive", "negative", "choices", "answer", "text", "label", "pair"])


@pytest.mark.parametrize("loader", [load_pairs, load_contrast, load_choices, load_prompts])
@seeded
@given(changes=st.lists(st.dictionaries(fields, values, max_size=2), min_size=1, max_size=2))
def test_values_of_any_type_give_items_or_a_message(read, loader, changes):
    rows = [ROWS[0] | {"choices": ["A", "B"], "answer": 0} | change for change in changes]
    try:
        assert {item.row for item in read("odd.jsonl", encode(rows, ".jsonl"), loader)} == set(range(len(rows)))
    except InputError as error:
        assert str(error).startswith("odd.jsonl, line ")


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
def test_a_file_cut_anywhere_never_gives_a_changed_row(read, suffix):
    content = encode(ROWS, suffix)
    for end in range(len(content) - 1):
        try:
            assert read("cut" + suffix, content[:end]) == as_items(ROWS[:1])
        except InputError as error:
            assert str(error).startswith("cut" + suffix)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + b'"Open,a,b\n', "a.csv, line 5: a quoted cell is cut off"),
        ("a.csv", CLEAN + b"Well, then,a,b\n", "a.csv, line 5: the header has 3 cells and this row 4"),
        ("a.csv", CLEAN + b"Cut,a", "a.csv, line 5: the header has 3 cells and this row 2"),
        ("a.csv", b"Title\n\n" + CLEAN + b"Q,,b\n", "a.csv, line 7: 'positive' is empty"),
        ("a.csv", b"Title\nprompt;good;bad\nQ;a;b\n", "no 'positive' column among: prompt, good, bad"),
        ("a.csv", b"prompt,positive,negative,positive\n", "two columns are named 'positive'"),
        ("a.csv", HEADER, "a.csv: no rows"),
        ("a.csv", CLEAN.decode().encode("utf-16"), "a.csv: not UTF-8"),
        ("a.csv", "prompt\ncafé".encode("cp1252"), "a.csv: not UTF-8"),
        ("a.jsonl", b'\n{"prompt": "a", "prompt": "b"}', "a.jsonl, line 2: .*the key 'prompt' is repeated"),
        ("a.json", b'[\n{"prompt": "a"\n]', "a.json: .* at line 3, column 1"),
        ("a.json", b"[" * 100_000, "a.json: cut off or not valid JSON"),
        ("a.json", b"[[1]]", r"a.json, row 0 \(counting from 0\): a row needs named columns"),
        ("a.jsonl", b"x" * (MAX_ROW_CHARS + 1), "a.jsonl, line 1: over the limit of 4,000,000"),
        ("a.xlsx", b"PK", "a.xlsx: unknown kind of file; save it as"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_line(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize("name", ["absent.csv", "absent.parquet", "absent.txt", "."])
def test_a_missing_file_or_a_folder_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"^{name}: (no such file|can't be read)"):
        load_text(DataSource(path=name), tmp_path, max_chars=9)


def test_json_decimals_keep_their_spelling(read):
    (item,) = read("a.jsonl", b'{"prompt": "Price?", "positive": 1.50, "negative": 2}')
    assert (item.positive, item.negatives) == ("1.50", ("2",))


def test_a_text_file_is_one_prompt_a_line_or_one_exact_text(read):
    content = "\ufeff Café, 1\r\n\r\nTwo \r\n".encode()
    assert [item.prompt for item in read("a.txt", content, load_prompts)] == ["Café, 1", "Two"]
    assert read("a.txt", content, load_text, max_chars=99) == " Café, 1\n\nTwo \n"
    assert read("a.raw", content, load_text, max_chars=5) == " Café"


def test_keys_for_rows_are_not_ignored_on_a_plain_text(tmp_path):
    (tmp_path / "a.txt").write_text("One text")
    with pytest.raises(InputError, match="'skip' applies to rows"):
        load_text(DataSource(path="a.txt", skip=3), tmp_path, max_chars=9)


def test_llama_cpp_files_pair_up_by_line_with_their_escapes(tmp_path):
    (tmp_path / "p.txt").write_text("<s>Be glad\\n\\\\n \nYes\n\n")
    (tmp_path / "n.txt").write_text("<s>Be sad\\n\\d \nNo")
    source = DataSource(positive_file="p.txt", negative_file="n.txt")
    assert load_pairs(source, tmp_path).items == (Pair(0, "<s>Be glad\n\\n", "<s>Be sad\n\\d"), Pair(1, "Yes", "No"))

    (tmp_path / "n.txt").write_text("No\n")
    with pytest.raises(InputError, match=r"p\.txt has 2 texts and n\.txt has 1"):
        load_pairs(source, tmp_path)
    (tmp_path / "n.txt").write_text("No\n\nNever\n")
    with pytest.raises(InputError, match=r"p\.txt line 2 would pair with n\.txt line 3"):
        load_pairs(source, tmp_path)


@pytest.mark.parametrize("suffix", [".txt", ".jsonl", ".csv"])
def test_a_gigabyte_corpus_is_not_read_whole(tmp_path, suffix):
    path = tmp_path / f"corpus{suffix}"
    with path.open("wb") as file:
        file.write(b"word\n" * 9000 if suffix == ".txt" else encode([{"text": "word"}] * 9000, suffix))
        file.truncate(1 << 30)  # sparse, so it takes no room
    tracemalloc.start()
    text = load_text(DataSource(path=path), tmp_path, max_chars=20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert text == "word\n" * 4000
    assert peak < 5_000_000

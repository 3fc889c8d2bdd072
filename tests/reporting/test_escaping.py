import csv
import io

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from markupsafe import escape

from steercurve.reporting.escaping import csv_text, escape_latex, one_line
from steercurve.reporting.tables import Table


@pytest.mark.parametrize(
    "text", ["a|b", "*a* _b_ __c__", "<b>a</b> &amp;", "[a](b) ![c](d)", "`a` ~~b~~", "a\\|b\\", "logit_diff"]
)
def test_a_markdown_cell_renders_as_its_text(text):
    html = MarkdownIt("js-default", {"html": True}).render(Table.of_text("t", ["h", "i"], [[text, "z"]]).markdown())
    assert f'<td style="text-align:left">{escape(text)}</td>\n<td style="text-align:left">z</td>' in html


def test_latex_marks_are_escaped_once():
    assert escape_latex(r"[a] 5% & $b_c\d{e}") == r"{[}a] 5\% \& \$b\_c\textbackslash{}d\{e\}"


def test_csv_formulas_become_text_and_numbers_stay_numbers():
    table = pd.DataFrame(
        {"name": ["=1+1", " @a", "-b", None], "delta": [-1.5, 0.1, None, float("inf")], "layer": [1, None, 2, 3]}
    )
    rows = list(csv.reader(io.StringIO(csv_text(table.astype({"layer": "Int64"})))))
    assert rows[1:] == [["'=1+1", "-1.5", "1"], ["' @a", "0.1", ""], ["'-b", "", "2"], ["", "inf", "3"]]


def test_one_line_has_no_breaks_or_terminal_codes():
    assert one_line("a\r\n b\x1b[31m") == "a b\ufffd[31m"

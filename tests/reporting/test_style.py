import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import synthetic
from steercurve import InputError, Run
from steercurve.reporting.curve import curve_figure
from steercurve.reporting.style import FIGURE_FORMATS, figure_bytes, save_figure

LEAN = {"items": 20, "questions": 0, "alphas": [0, 0.2]}


@pytest.mark.slow
def test_the_documented_way_to_change_a_figure_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figure = curve_figure(Run(synthetic.records(**LEAN, layers=[12])), layer=12)
    figure.suptitle("")
    save_figure(figure, "layer-12.pdf")
    assert (tmp_path / "layer-12.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(InputError, match=r"end it in \.png"):
        save_figure(figure, "layer-12.bmp")


def font_of(characters, path):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((1000, 0))
    pen.closePath()
    names, glyph, builder = [".notdef", "sign"], pen.glyph(), FontBuilder(1000)
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "sign"))
    builder.setupGlyf(dict.fromkeys(names, glyph))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.slow
def test_a_name_is_drawn_in_an_installed_font_that_has_its_characters(tmp_path, monkeypatch, caplog):
    (tmp_path / "damaged.ttf").write_text("not a font")
    installed = [str(tmp_path / "damaged.ttf"), font_of("谨慎", tmp_path / "triangles.ttf")]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: installed)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing")
        figure = curve_figure(Run(synthetic.records(**LEAN, name="谨慎", probes={"慎": synthetic.nothing})))
        drawn = {name: figure_bytes(figure, name) for name in FIGURE_FORMATS}
    assert b"Triangles" in drawn["pdf"]
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]

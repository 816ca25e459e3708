import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

import muhat

CLEAN = "run,mass,w\n1,91.25,1\n2,-0.5,2\n3,1200,0.5\n"
SAVED = {
    "semicolons": "run;mass;w\r\n1;91,25;1\r\n2;-0,5;2\r\n3;1200;0,5\r\n",
    "thousands": CLEAN.replace("1200", '"1,200.00"'),
    "spaced thousands": "run;mass;w\n1;91,25;1\n2;-0,5;2\n3;1\xa0200;0,5\n",
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# run  mass  w\n 1  91.25 1\n 2  -0.5  2\n 3  1.2E+03 0.5 \n",
    "mark and case": "\ufeff" + CLEAN.upper().replace("\n", "\r"),
    "titles": "Masses of 2012,,\n,,\n" + CLEAN,
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "quoted": '"run"," mass ","w"\n"1","91,25","1"\n"2","−0,5","2"\n"3","1200","0,5"',
}


def table(tmp_path, text, *arguments, **options):
    (path := tmp_path / "events.csv").write_bytes(text.encode())
    return muhat.read_table(path, *arguments, **options)


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_it_is_saved(tmp_path, form):
    found = table(tmp_path, SAVED[form], ["mass", "w"])
    assert np.array([*found.values()]).tolist() == [[91.25, -0.5, 1200], [1, 2, 0.5]]
    assert [name.lower() for name in table(tmp_path, SAVED[form])] == ["run", "mass", "w"]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5))
def test_numbers_survive_exactly(tmp_path, values):
    assert table(tmp_path, "\n".join(["x", *map(repr, values)]))["x"].tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,x\n1,2\n\n2,n/a\n", "row 4, column 'x': 'n/a' is not a number"),
        ("a,x\n1,\n", "row 2, column 'x': An empty cell"),
        ("x\n1\nnan\n", "row 3"),
        ("a,x\n1,2\n1,2,5\n", "row 3: It has 3 cell"),
        ("a;x\n1;1,234\n2;17\n", "thousands separator"),
        ("a;x\n1;1,5\n2;1.5\n", "row 3"),
        ("x,x\n1,2\n", "2 columns"),
        ("a,b\n1,2\n", "no column 'x'. Choose from: a, b"),
        ("1,2\n3,4\n", "no header"),
        ("x\0\n", "UTF-8"),
    ],
)
def test_a_bad_table_names_the_place(tmp_path, text, message):
    with pytest.raises(muhat.InputError, match=f"events.csv.*{message}"):
        table(tmp_path, text, ["x"])


def test_a_stated_decimal_mark_and_a_single_column(tmp_path):
    assert table(tmp_path, "a;x\n1;1,234\n", decimal=",")["x"].tolist() == [1.234]
    assert table(tmp_path, "x\n1,5\n2,25\n")["x"].tolist() == [1.5, 2.25]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n \n"])
@pytest.mark.parametrize("header", ["mass", '"mass"', "# mass", "Masses of 2012\nmass"])
def test_a_single_column_with_three_decimals(tmp_path, header, end):
    masses = np.random.default_rng(1).uniform(100, 160, 5000).round(3)
    text = end.join([header, *(f"{mass:.3f}" for mass in masses), ""])
    assert table(tmp_path, text)["mass"].tolist() == masses.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x\n""\n1.5\n', "row 2, column 'x': An empty cell"),
        ('x\r\n1.5\r\n" "\r\n2\r\n', "row 3, column 'x': An empty cell"),
        ('x\n1.5\n""', "row 3, column 'x': An empty cell"),
        ("x\nabout 125\n118\n", "row 2"),
        ("x\nabout 125.5\n118\n", "row 2"),
        ("x\n125GeV\n118\n", "row 2"),
        ("x\n987\n1.234\n", "thousands separator"),
        ("x\n1,234\n2,345\n", "thousands separator"),
    ],
)
def test_a_single_column_loses_no_cell(tmp_path, text, message):
    for columns in (None, ["x"]):
        with pytest.raises(muhat.InputError, match=message):
            table(tmp_path, text, columns)


def test_a_gap_in_a_single_column_keeps_its_row(tmp_path):
    text = pd.DataFrame({"x": [1.125, np.nan, 2.375]}).to_csv(index=False)
    np.testing.assert_equal(table(tmp_path, text, gaps=["x"])["x"], [1.125, np.nan, 2.375])


TIMES = np.random.default_rng(1).exponential(2, 40)
DECAY = """kind: unbinned
table: {}
events: t
range: [0, inf]
density: exp(-x/tau)
parameters: {{tau: 1}}
"""


def written(tmp_path, text, name="model.yaml"):
    (path := tmp_path / name).write_text(text)
    return path


@pytest.mark.parametrize(
    "source", ["a.csv", "a.parquet", "a.root:events", "a.root", "[b.csv, c.csv]"]
)
def test_events_from_each_format(tmp_path, cli, source):
    frame = pd.DataFrame({"t": TIMES, "broken": np.where(TIMES[2] == TIMES, np.nan, 1)})
    for name, rows in {"a": frame, "b": frame[:9], "c": frame[9:]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("events", dict.fromkeys(frame, float)).extend(
            {k: frame[k].to_numpy() for k in frame}
        )
    run = cli("fit", written(tmp_path, DECAY.format(source)), "--json")
    assert run.json["values"]["tau"] == pytest.approx(TIMES.mean(), rel=1e-4)
    run = cli("fit", written(tmp_path, DECAY.format(source) + "weights: broken"))
    assert run.status == 2
    assert f"row {4 if 'csv' in source else 3}, column 'broken'" in run.err


def test_each_kind_of_file(tmp_path, cli):
    written(tmp_path, "x,y,yerr\n0,1,1\n1,3,1\n2,5,1\n3,7.5,1\n", "points.csv")
    squares = "kind: least-squares\ntable: points.csv\nx: x\ny: y\nyerr: 1\n"
    squares += "function: {}\nparameters: {}\n"
    line = written(tmp_path, squares.format("a + b*x", "{a: 0, b: 1}"), "line.yaml")
    flat = written(tmp_path, squares.format("a", "{a: 0}"), "flat.yaml")
    custom = "kind: custom\ntable: points.csv\nnll: (y - a - b*x)^2/2\nparameters: {a: 0, b: 1}\n"
    for path in (line, written(tmp_path, custom, "custom.yaml")):
        assert cli("fit", path, "--json").json["values"] == pytest.approx({"a": 0.9, "b": 2.15})
    assert cli("fit", line, "--json").json["chi2"] == pytest.approx(0.075)
    band = cli("band", line, "--range", 0, 10, "--points", 2, "--json").json
    assert band["y"] == pytest.approx([0.9, 22.4])
    assert cli("compare-nested", flat, line, "--json").json["chosen"] == 1
    assert cli("polynomial-degree", tmp_path / "points.csv", "--json").json["chosen"] == 1
    bins = "kind: histogram\nobserved: [3, 9]\nedges: [0, 1, 4]\n"
    bins += "shapes:\n- {shape: uniform, events: 2*a}\nparameters: {a: 1}"
    assert muhat.fit(muhat.load(written(tmp_path, bins, "bins.yaml"))).values["a"] == pytest.approx(
        6
    )
    joint = muhat.load(written(tmp_path, "kind: joint\nmodels: {one: line.yaml, two: bins.yaml}"))
    apart = muhat.load(line).nll({"a": 2}) + muhat.load(tmp_path / "bins.yaml").nll({"a": 2})
    assert joint.nll({"a": 2}) == pytest.approx(apart)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: joint\nmodels: {me: model.yaml}", "line 2: model.yaml is itself a joint"),
        (
            "kind: unbinned\nevents: [1]\nrange: [0, 2]\nshapes:\n- shape: gauss",
            "line 5: There is no shape",
        ),
        ("kind: unbinned\nevents: t\nrange: [0, 2]\ndensity: a*x", "line 2: 't' is no number"),
        ("kind: unbinned\nevents: [1]\nrange: [0, 2]", "either shapes or a density"),
        ("kind: custom\nnll: open(a)\nparameters: {a: 1}", "no function 'open'"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.load(written(tmp_path, text))


def test_binned_fits_do_not_import_these_models():
    code = (
        "import sys, muhat; muhat.fit(muhat.counting(observed=3, background=(1, 0.1)));"
        "print([m for m in sys.modules if 'parametric' in m"
        " or 'model.functions' in m or m == 'pandas'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("cell", ["NaN", "inf", "n/a", "#DIV/0!", "about 104.2", "10\uff0e2"])
def test_a_faulty_first_cell_of_a_single_column_is_not_taken_for_its_header(cell, tmp_path):
    (path := tmp_path / "events.csv").write_text(f"mass\n{cell}\n110.5\n120.5\n", encoding="utf-8")
    with pytest.raises(muhat.InputError, match=r"row 2[,:] "):
        muhat.read_table(path)


@pytest.mark.parametrize("text", ["Run 7\nmass\n110.5\n120.5\n", "mass,\n110.5,\n120.5,\n"])
def test_a_single_column_may_have_a_title_or_trailing_separators(text, tmp_path):
    (path := tmp_path / "events.csv").write_text(text)
    assert muhat.read_table(path)["mass"].tolist() == [110.5, 120.5]

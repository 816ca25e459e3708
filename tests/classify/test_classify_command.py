"""`muhat classify` on files of each kind."""

import numpy as np
import pandas as pd
import pytest
import uproot
from threadpoolctl import threadpool_limits

OPTIONS = "--label", "class", "--signal", "g", "--seed", 1


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 3000)
    a, b = (random.normal(size=(2, y.size)) + y).round(4)
    return pd.DataFrame({"a": a, "b": b, "class": np.where(y, "g", "h")})


@pytest.mark.parametrize(("method", "least"), [("fisher", 0.835), ("tree", 0.88), ("bdt", 0.93)])
def test_magic_telescope(cli, corpus, method, least):
    with threadpool_limits(1):
        run = cli(
            "classify", corpus / "data/events/magic04.data", *OPTIONS, "--method", method, "--json"
        )
    assert run.json["auc"] >= least
    assert not run.json["overtrained"]
    assert run.json["ranking"][0]["variable"] in ("fAlpha", "fLength", "fSize")


def test_every_kind_of_file_reads_the_same(cli, table, tmp_path):
    table.to_csv(tmp_path / "clean.csv", index=False)
    table.to_parquet(tmp_path / "events.parquet")
    with uproot.recreate(tmp_path / "events.root") as file:
        file["events"] = {
            "a": table.a.to_numpy(),
            "b": table.b.to_numpy(),
            "class": list(table["class"]),
        }
    sheet = table.rename(columns={"class": " Class "}).to_csv(sep=";", decimal=",", index=False)
    text = f"\ufeffSimulated events;;\n;;\n{sheet};;\n"
    (tmp_path / "sheet.csv").write_text(text, encoding="utf-8", newline="\r\n")
    clean, *others = (
        cli("classify", tmp_path / name, *OPTIONS, "--method", "fisher", "--json").json
        for name in ("clean.csv", "sheet.csv", "events.parquet", "events.root")
    )
    assert others == [clean] * 3


def test_from_events_to_a_limit_with_every_plot(cli, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.assign(up=1 + 0.05 * table.a).to_csv("events.csv", index=False)
    table.assign(a=table.a + 0.05).to_csv("moved.csv", index=False)
    table[table["class"] == "h"][:300].to_csv("data.csv", index=False)
    kinds = "roc", "cuts", "scores", "variables", "rounds", "overtraining", "agreement", "bins"
    run = cli(
        "classify", "events.csv", *OPTIONS, "--method", "adaboost", "--setting", "n_estimators=5",
        "--yield", "g=20", "--yield", "h=300", "--data", "data.csv", "--save", "model.json",
        "--varied-weight", "pdf=up", "--varied-sample", "scale=moved.csv", "--rate", "xs:h=0.1",
        "--output", "scores.csv", "--json", *(f"--plot={kind}={kind}.svg" for kind in kinds),
    )  # fmt: skip
    assert run.json["variables"] == ["a", "b"]
    assert not run.json["agreement"]["disagrees"]
    assert len(list(tmp_path.glob("*.svg"))) == len(kinds)
    limit = cli("limit", "model.json", "--method", "cls-asymptotic", "--json").json
    assert limit["expected"][2] == pytest.approx(run.json["binning"]["expected"][2], rel=0.2)
    again = cli("classify", "scores.csv", *OPTIONS, "--scores", "adaboost", "--json")
    assert again.json["auc"] == pytest.approx(run.json["auc"])


def test_methods_side_by_side_and_a_missing_label(cli, table, tmp_path):
    table.to_csv(file := tmp_path / "events.csv", index=False)
    run = cli("classify", file, *OPTIONS, "--method", "fisher", "--method", "tree", "--json")
    assert [entry["method"] for entry in run.json] == ["fisher", "tree"]
    table.assign(remarks="checked").to_csv(file, index=False)
    assert "under ignore" in cli("classify", file, *OPTIONS).err
    assert cli("classify", file, *OPTIONS, "--method", "fisher", "--ignore", "Remarks").status == 0
    file.write_text("a,class\n1,g\n2,\n")
    assert "row 3, column 'class'" in cli("classify", file, *OPTIONS).err

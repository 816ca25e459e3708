import base64
import shlex

import pytest
from odd_names import CHANNEL, NUISANCE, POI, odd_model

import muhat

SECTIONS = ["check", "fit", "yields", "impacts", "goodness", "limits", "significance"]


def all_but(*kept):
    return [name for name in SECTIONS if name not in kept]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return muhat.write_report(odd_model(), path, title="<i>draft</i>", seed=7)


def test_the_report_holds_the_librarys_results(report):
    model = odd_model()
    assert not report.refusals
    assert report.results["limit (cls)"].observed == muhat.limit(model, seed=7).observed
    bayes = muhat.limit(model, method="bayes", seed=7)
    assert report.results["limit (bayes)"].observed == bayes.observed
    assert report.results["significance"].z == muhat.significance(model, seed=7).z


def test_the_page_shows_names_as_typed_and_needs_no_other_file(report, browser):
    def each(selector, value):
        script = f"return [...document.querySelectorAll('{selector}')].map(e => {value})"
        return browser.execute_script(script)

    browser.get(f"file://{report.file}")
    assert each("section", "e.id") == ["summary", *SECTIONS, "reproduce"]
    assert {CHANNEL, NUISANCE, POI} <= set(each("td", "e.innerText"))
    assert browser.title == "<i>draft</i>" and not each("b, i", "e")
    assert len(widths := each("img", "e.naturalWidth")) >= 12 and all(widths)
    links = each("[src], [href]", "e.src || e.getAttribute('href')")
    assert all(link.startswith(("data:", "#")) for link in links)
    assert each("html", "e.scrollWidth <= window.innerWidth") == [True]
    limit = f"{report.results['limit (cls)'].observed:#.3g}"
    assert limit in browser.find_element("id", "summary").text
    footer = browser.find_element("id", "reproduce").text
    assert "seed=7" in footer and muhat.__version__ in footer
    link = browser.find_element("css selector", "#limits a[download$='.csv']")
    assert limit in base64.b64decode(link.get_attribute("href").split(",")[1]).decode()


def test_a_refusal_is_shown_and_the_report_goes_on(tmp_path):
    model = muhat.counting(observed=3, background=1, efficiency=(1, 0.4), constraint="gaussian")
    report = muhat.write_report(
        model, tmp_path / "r.html", methods=["bayes", "cls-asymptotic"], skip=all_but("limits")
    )
    assert "cutoff-sensitive" in report.refusals["limit (bayes)"]
    assert list(report.results) == ["limit (cls-asymptotic)"]
    assert "No result for the limit (bayes)" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_model_without_sensitivity_still_gets_its_check(tmp_path):
    builder = muhat.Builder(poi="mu")
    builder.channel("SR", observed=[3], samples={"signal": [0], "other": [2]})
    builder.factor("mu", samples="signal")
    report = muhat.write_report(builder.build(), tmp_path / "r.html")
    assert "check" in report.results and "no sensitivity" in report.refusals["limit (cls)"]


def test_the_command_on_the_page_writes_the_same_page(cli, tmp_path):
    muhat.save(odd_model(), model := tmp_path / "my model.json")
    skipped = [word for name in all_but("goodness") for word in ("--skip", name)]
    first = cli("report", model, "-o", page := tmp_path / "r.html", *skipped, "--json").json
    written, words = page.read_bytes(), shlex.split(first["command"])
    page.unlink()
    assert words[0] == "muhat" and cli(*words[1:]).status == 0
    assert page.read_bytes() == written


def test_other_kinds_of_model_get_the_sections_that_apply(tmp_path):
    model = muhat.least_squares([0, 1, 2, 3], [0.2, 1.1, 1.8, 3.3], 0.3, "b*x", {"b": 1})
    report = muhat.write_report(model, tmp_path / "r.html", skip=["limits", "significance"], seed=1)
    assert list(report.results) == [
        "check",
        "interval",
        "fit",
        "likelihood scan",
        "goodness of fit",
    ]
    assert not report.refusals


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"file": "model.json"}, "must end in .html"),
        ({"prior": "unifrom:0:1"}, "unifrom"),
        ({"methods": "cl"}, "no limit method"),
        ({"skip": "plots"}, "no section"),
        ({"poi": "mass"}, "no parameter"),
        ({"cl": 95}, "between 0 and 1"),
    ],
)
def test_a_mistake_in_the_call_is_an_error(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(muhat.InputError, match=message):
        muhat.write_report(odd_model(), **{"file": "r.html"} | options)
    assert not list(tmp_path.iterdir())

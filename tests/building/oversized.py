"""Input past each limit of size. As a script, it tries each in a child under caps, and prints JSON.

The largest budgets take seconds to use up, so they are divided by the script's argument.
"""

import json
import os
import resource
import sys
import tempfile
from functools import reduce
from pathlib import Path

import numpy as np

import muhat
from muhat import Shape
from muhat.core import expression
from muhat.formats import root_files
from muhat.model import formulas, size

MEMORY, SECONDS = 3 * 2**30, 15
MILLION = 10**6


def load(name, text, **options):
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text))
    return muhat.load(name, **options)


def hollow(name, length):
    with Path(name).open("wb") as file:
        file.truncate(length)
    return name


def sample(name="s", bins=1, modifiers=(("mu", "normfactor"),)):
    listed = [{"name": name, "type": kind} for name, kind in modifiers]
    return {"name": name, "data": [1] * bins, "modifiers": listed}


def workspace(*channels):
    channels = dict(enumerate(channels or [[sample()]]))
    return {
        "channels": [{"name": f"c{i}", "samples": samples} for i, samples in channels.items()],
        "observations": [{"name": f"c{i}", "data": s[0]["data"]} for i, s in channels.items()],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def patch(*operations):
    return muhat.load(workspace(), patch=list(operations))


def copying(source, target):
    return {"op": "copy", "from": source, "path": target}


def card(columns, lines=(), channels=1, shapes=""):
    places = [(f"c{c}", p) for c in range(channels) for p in range(columns)]
    rows = [
        ["shapes * * h.root h h"] * bool(shapes),
        ["bin", *(channel for channel, _ in places)],
        ["process", *(f"p{p}" for _, p in places)],
        ["process", *(str(p) for _, p in places)],
        ["rate", *["-1" if shapes else "1"] * len(places)],
    ]
    if shapes:
        histogram(shapes)
    return load("card.txt", "\n".join([*map(" ".join, rows), *lines]))


def chained(length, formula):
    links = [f"f{i + 1} rateParam * * {formula} f{i}" for i in range(length)]
    return ["f0 extArg 1", *links[::-1]]


def histogram(bins):
    import uproot

    with uproot.recreate("h.root") as file:
        file["h"] = np.ones(bins), np.arange(bins + 1.0)


def large_histogram():
    root_files.MAX_HISTOGRAM_BYTES //= 1000  # writing a real one takes seconds
    return card(1, shapes=10**5)


def xml(samples, copies=1, head="", bins=1):
    histogram(bins)
    channel = f'<Channel Name="c" InputFile="h.root">{samples}</Channel>'
    Path("c.xml").write_text(head + channel)
    inputs = "<Input>c.xml</Input>" * copies
    return load("top.xml", f'<Combination>{inputs}<Measurement Name="m"/></Combination>')


def xml_sample(children):
    return f'<Sample Name="s" HistoName="h">{children}</Sample>'


def yaml(channels, samples, template, rest=""):
    members = ", ".join(f"s{i}: *t" for i in range(samples))
    first = f"  c0: &c {{observed: &t {template}, samples: {{{members}}}}}\n"
    others = "".join(f"  c{i}: *c\n" for i in range(1, channels))
    return load("model.yaml", f"channels:\n{first}{others}{rest}")


def yaml_of_histograms(*counts, bins, rest=""):
    histogram(bins)
    return yaml(*counts, "h.root:h", rest)


def entries(section, count, keys):
    return f"{section}:\n" + "".join(f"- {{name: n{i}, {keys}}}\n" for i in range(count))


def joint(copies, bins):
    Path("w.json").write_text(json.dumps(workspace([sample(bins=bins)])))
    return load("j.yaml", {"kind": "joint", "models": dict.fromkeys(range(copies), "w.json")})


def built(formula="mu", value=1.0, channels=1, bins=1, extra=0):
    builder = muhat.Builder()
    for c in range(channels):
        builder.channel(
            f"c{c}", observed=[1] * bins, samples={"s": [value] * bins, "b": [1] * bins}
        )
    builder.formula(formula, samples="s")
    for name in ["mu", *(f"a{i}" for i in range(extra))]:
        builder.parameter(name, start=1)
    return builder.build()


def two_pois():
    factors = [sample("a", 2), sample("b", 2, [("k", "normfactor")])]
    return muhat.edit(muhat.load(workspace(factors)), poi=["mu", "k"])


def shape_factors(count, bins):
    factors = [("mu", "normfactor"), *((f"g{i}", "shapefactor") for i in range(count))]
    return workspace([sample(bins=bins, modifiers=factors)])


def long_text_table():
    Path("t.csv").write_bytes(b"x\n" + b"1\n" * 100 + b"\n" * 10**8)
    return muhat.read_table("t.csv")


def long_parquet_table():
    import pyarrow as pa
    from pyarrow import parquet

    parquet.write_table(pa.table({"x": pa.nulls(10**8 + 1)}), "t.parquet")
    return muhat.read_table("t.parquet")


def events(shapes, **start):
    return muhat.unbinned([0.5], shapes, start, range=(0, 1))


def long_sums():
    builder = muhat.Builder(poi="a0")
    builder.channel("c", observed=[1], samples={"s": [1]})
    for i in range(9000):
        builder.parameter(f"a{i}", start=1)
        builder.function(f"s{i}", f"s{i - 1} + a{i}" if i else "a0")
    builder.formula("s8999", samples="s")
    return builder.build()


def calculator_page():
    from muhat.report.entries import MEASURED, read_entries

    typed = dict.fromkeys(["constraint", "cl", "cutoff", *MEASURED], "1")
    typed |= {f"{name}_error": "0" for name in MEASURED} | {"observed": "1e8"}
    raise muhat.InputError(read_entries(typed).messages["observed"])


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(28))
ENTITIES = "".join(f'<!ENTITY e{i + 1} "&e{i};&e{i};">' for i in range(40))
DEFAULTS = f'<!DOCTYPE Channel [<!ATTLIST Sample Name CDATA "{"x" * MILLION}">]>'
RATES = "".join(f'<OverallSys Name="n{i}" Low="0.9" High="1.1"/>' for i in range(10_001))
GAMMAS = "".join(f'<ShapeFactor Name="g{i}"/>' for i in range(1000))
NESTED = {"op": "add", "path": "/x", "value": json.loads("[" * 800 + "]" * 800)}
SUM = "+".join(f"a{i}" for i in range(501))
FLAT = Shape("uniform", events="n")

# Each with the words that its refusal must contain.
CASES = {
    "large text file": ("1 GiB", lambda: muhat.load(hollow("w.json", 2**30 + 1))),
    "nested JSON": ("nests too deeply", lambda: load("w.json", "[" * MILLION)),
    "long JSON number": ("too large", lambda: load("w.json", "1" * MILLION)),
    "many faults": ("data[0]", lambda: muhat.load(workspace([sample() | {"data": [""] * 10**7}]))),
    "bins": ("1,000,000 bins", lambda: muhat.load(workspace([sample(bins=MILLION + 1)]))),
    "yield": ("1e+30", lambda: built(value=1e30)),
    "per-bin factors": ("single bins", lambda: muhat.load(shape_factors(10**4, 10**5))),
    "parameters": (
        "000 parameters",
        lambda: muhat.load(shape_factors(4, size.LIMITS["parameters"] // 4)),
    ),
    "shared parameters": ("several bins", lambda: xml(xml_sample(RATES))),
    "bins times samples": (
        "bins times samples",
        lambda: muhat.load(workspace([sample(bins=10**5)], [sample(f"s{i}") for i in range(2001)])),
    ),
    "bins times parameters": (
        "times shared ones",
        lambda: muhat.load(
            workspace([sample("s", 10**5, [(f"k{i}", "normfactor") for i in range(2001)])])
        ),
    ),
    "doubling patch": ("copies more", lambda: patch(*[copying("/channels", "/channels/-")] * 99)),
    "nested patch": ("does not apply", lambda: patch(NESTED, copying("/x", "/y"))),
    "many steps": (
        "000 steps",
        lambda: card(
            1,
            [f"g{i} rateParam * * {i + 1}.5{'*@0' * 60} f2" for i in range(2200)]
            + chained(2, "@0"),
        ),
    ),
    "long sums": ("times parameters", long_sums),
    "nested shapes": (
        "limit of 10",
        lambda: reduce(lambda s, _: Shape("product", shapes=[s]), range(11), Shape("uniform")),
    ),
    "repeated shapes": (
        "20,000 shapes",
        lambda: reduce(lambda s, _: Shape("product", shapes=[s] * 100), range(9), Shape("uniform")),
    ),
    "long formula": ("200,000 characters", lambda: built("mu+" * 10**5 + "1")),
    "nested brackets": ("nests deeper", lambda: built("(" * 10**5)),
    "nested signs": ("nests deeper", lambda: built("-" * 10**5 + "mu")),
    "nested powers": ("nests deeper", lambda: built("mu^" * 10**4 + "mu")),
    "names in a formula": ("500 different", lambda: built(SUM)),
    "nested YAML": ("nest", lambda: load("m.yaml", "[" * MILLION)),
    "YAML aliases": ("5,000,000 values", lambda: load("m.yaml", ALIASES)),
    "YAML aliases of text": ("5,000,000 values", lambda: yaml(1000, 1000, "1" * MILLION)),
    "YAML faults": ("valid number", lambda: yaml(20, 20, ["x"] * 1000)),
    "YAML globs": ("on samples", lambda: yaml(100, 100, 1, entries("rates", 5000, "error: 0.1"))),
    "YAML bins": ("1,000,000 bins", lambda: yaml_of_histograms(1000, 1, bins=10**5)),
    "YAML histograms": ("ROOT files", lambda: yaml_of_histograms(1, 10**4, bins=10**5)),
    "joint YAML": ("1,000 models", lambda: joint(1001, 1)),
    "joint YAML bins": ("1,000,000 bins", lambda: joint(1000, 10**5)),
    "columns": ("200,000 columns", lambda: card(200_001)),
    "rateParam globs": (
        "on samples",
        lambda: card(10**4, [f"k{i} rateParam * * 1" for i in range(10**4)]),
    ),
    "edit globs": (
        "on samples",
        lambda: card(10**4, [f"nuisance edit add * * n{i} lnN 1.1" for i in range(10**4)]),
    ),
    "large histogram": ("256 MiB", large_histogram),
    "card's bins": ("1,000,000 bins", lambda: card(1, channels=10**4, shapes=10**5)),
    "card's histograms": ("ROOT files", lambda: card(10**4, shapes=10**5)),
    "large XML file": ("256 MiB", lambda: muhat.load(hollow("top.xml", 2**28 + 1))),
    "nested XML": ("no element", lambda: xml("<Sample>" * 10**5 + "</Sample>" * 10**5)),
    "XML entities": ("entities", lambda: xml("&e40;", head=f"<!DOCTYPE Channel [{ENTITIES}]>")),
    "XML defaults": ("HistoName", lambda: xml("<Sample/>" * 10**4, head=DEFAULTS)),
    "XML inputs": ("10000 times", lambda: xml(xml_sample(""), copies=10**4, bins=10**5)),
    "XML per-bin factors": ("000 parameters", lambda: xml(xml_sample(GAMMAS), bins=10**5)),
    "count": ("1e+12", lambda: muhat.counting(observed=1e13)),
    "shapes": ("1000 Shapes", lambda: events([FLAT] * 1001)),
    "degree": ("at most 15", lambda: Shape("chebyshev", coefficients=[0] * 16)),
    "own parameters": (
        "2,000 parameters",
        lambda: muhat.custom(lambda *x: 0.0, {f"a{i}": 0 for i in range(2001)}),
    ),
    "rows of text": ("100,000,000 rows", long_text_table),
    "rows of Parquet": ("100,000,000 rows", long_parquet_table),
    "correlated points": (
        "10,000 rows",
        lambda: muhat.least_squares(
            x := np.ones(10_001), x, np.broadcast_to(1.0, (10_001, 10_001)), "a", {"a": 0}
        ),
    ),
    "toys": ("100,000,000", lambda: muhat.hypotest(built(), method="cls-toys", toys=10**12)),
    "scan of a likelihood": (
        "100,000",
        lambda: muhat.likelihood_scan(built(), range=(0, 1), points=10**12),
    ),
    "region": ("301", lambda: muhat.confidence_region(two_pois(), points=MILLION)),
    "hypotheses": ("100,000", lambda: muhat.scan(built, dict.fromkeys("abc", range(10**4)))),
    "yield table": ("200,000,000", lambda: muhat.yields(muhat.load(shape_factors(1, 15_000)))),
    "closed limit": ("1000000", lambda: muhat.poisson_limit(10**7)),
    "closed level": ("cl", lambda: muhat.poisson_limit(1, cl=1 - 1e-12)),
    "belt": ("up_to", lambda: muhat.belt(background=1, up_to=10**9)),
    "on/off": ("n_on", lambda: muhat.onoff(10**11, n_off=1, tau=1)),
    "significance": ("10000", lambda: muhat.sigma(z=1e5)),
    "asymmetric terms": ("10000", lambda: muhat.add_asymmetric(["1 +1 -1"] * MILLION)),
    "asymmetric error": ("100 times", lambda: muhat.asymmetric_prior("1 +1000 -0.5")),
    "plotted rows": ("1000", lambda: muhat.fit(built()).plot(kind="pulls", top=MILLION)),
    "plotted channels": ("400", lambda: muhat.fit(built(channels=401)).plot(kind="data")),
    "calculator page": ("1e+07", calculator_page),
    "planes": ("1,000", lambda: muhat.Detector(np.arange(MILLION), resolution=1)),
    "hits": (
        "100,000,000",
        lambda: muhat.simulate_tracks(muhat.Detector([0, 1, 2], resolution=1), tracks=10**10),
    ),
    "classes": (
        "50 classes",
        lambda: muhat.train_classifier(dict.fromkeys("xy", np.arange(10**5)), label="y"),
    ),
}


def attempt(case):
    """How a case ends in a child process, and the CPU time that takes."""
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):
            os.chdir(folder)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
            resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
            try:
                case()
            except BaseException as error:
                Path("outcome").write_text(f"{type(error).__name__}: {error}"[:1000])
            finally:
                os._exit(0)
        _, status, usage = os.wait4(child, 0)
        outcome = Path(folder, "outcome")
        ending = outcome.read_text() if outcome.exists() else f"no error, status {status}"
        return ending, usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    for budget in size.LIMITS.keys() - {"bins"}:
        size.LIMITS[budget] //= int(sys.argv[1])
    expression.MAX_NODES //= int(sys.argv[1])
    formulas.MAX_SLOPES //= int(sys.argv[1])
    muhat.fit(built())  # so that no child has to compile
    for name in sys.argv[2:] or CASES:
        print(json.dumps([name, *attempt(CASES[name][1])]), flush=True)

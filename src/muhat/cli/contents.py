"""Every command, with the module in `commands` that has its function, in the order of --help."""

SECTIONS = {
    "Start here": {
        "example": "example", "check": "systematics", "limit": "results", "report": "report",
    },
    "Results from a model": {
        "fit": "results", "interval": "results", "significance": "results", "hypotest": "results",
        "likelihood-scan": "results", "confidence-region": "testing",
    },
    "Bayesian results": dict.fromkeys(
        ("posterior", "bayes-factor", "prior-sensitivity", "profile-vs-marginal"), "bayesian"
    ),
    "Many signals, such as masses": dict.fromkeys(
        ("scan", "look-elsewhere", "scan-posterior"), "scan"
    ),
    "Checks of an analysis": {
        "yields": "systematics", "impacts": "systematics", "goodness-of-fit": "testing",
        "compatibility": "systematics", "candidates": "systematics", "linearity": "injection",
        "coverage": "injection", "power": "testing",
    },
    "Files": dict.fromkeys(("convert", "edit", "treat", "combine", "morph", "merge"), "editing"),
    "Calculators that need no file": {
        "count": "count", "calculator": "report",
        **dict.fromkeys(
            ("poisson-limit", "poisson-interval", "gaussian-interval", "belt", "onoff",
             "sensitivity", "counting-power", "sigma", "bayes-theorem"),
            "closed_forms",
        ),
    },
    "Asymmetric errors": dict.fromkeys(
        ("asymmetric add", "asymmetric average", "asymmetric prior"), "asymmetric"
    ),
    "After a fit of shapes": dict.fromkeys(("density", "integral", "sweights"), "components"),
    "Curves": dict.fromkeys(("band", "compare-nested", "polynomial-degree"), "curves"),
    "Classifiers and tracks": {
        "classify": "classify", "tracks": "tracks", "simulate-tracks": "tracks",
    },
}  # fmt: skip
MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}

WITHOUT_PLOT = {
    "combine", "convert", "counting-power", "edit", "merge", "morph", "report", "sigma",
    "simulate-tracks", "treat",
}  # fmt: skip
# Their arguments may start with a minus sign.
SIGNED_ARGUMENTS = {"gaussian-interval", *SECTIONS["Asymmetric errors"]}

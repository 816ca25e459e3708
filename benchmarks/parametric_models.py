"""Three models as LHCb might write them. roofit_parametric.py has the same ones in RooFit."""

from muhat import Shape

RESOLUTION = Shape("gaussian", mean=0, sigma="tres")
MASS, TIME = {"observable": "m"}, {"observable": "t"}
PEAK = Shape(
    "crystal_ball", mean="mean", sigma="sigma", alpha=1.6, n=3, alpha_high=2, n_high=5, **MASS
)
MASS_TIME = [
    Shape(
        "product",
        events="n_sig",
        shapes=[PEAK, Shape("decay", lifetime="tau", resolution=RESOLUTION, **TIME)],
    ),
    Shape(
        "product",
        events="n_bkg",
        shapes=[
            Shape("exponential", slope="slope", **MASS),
            Shape("decay", lifetime="tau_b", resolution=RESOLUTION, **TIME),
        ],
    ),
]
CATEGORIES = {
    0: [
        Shape("johnson", mean="mean", width="lam", gamma=0.2, delta=1.8, events="300*bf"),
        Shape("argus", endpoint=5200, curvature=-8, events="np"),
        Shape("chebyshev", coefficients=["a1", "a2"], events="nb1"),
    ],
    1: [
        Shape("voigt", mean="mean", sigma="sig2", width=5, events="180*bf"),
        Shape("bernstein", coefficients=[1, "b1", "b2"], events="nb2"),
    ],
}
LANDAU = [
    Shape(
        "landau",
        mean="ml",
        width="sl",
        resolution=Shape("gaussian", mean=0, sigma="sg"),
        events="n",
    ),
    Shape("uniform", events="nb"),
]


def mass_time(events):
    """For each parameter: its true value, its start and its bounds."""
    return {
        "n_sig": (0.3 * events, 0.25 * events, 0, 2.5 * events),
        "n_bkg": (0.7 * events, 0.7 * events, 0, 2.5 * events),
        "mean": (5280, 5277, 5250, 5310),
        "sigma": (15, 15, 5, 40),
        "tau": (1.52, 1.3, 0.5, 3),
        "tres": (0.06, 0.06, 0.01, 0.3),
        "slope": (-0.003, -0.003, -0.02, 0.01),
        "tau_b": (0.4, 0.4, 0.05, 2),
    }


TWO_CATEGORIES = {
    "bf": (0.8, 0.7, 0, 10),
    "np": (350, 400, 0, 5000),
    "nb1": (3000, 3000, 0, 20000),
    "nb2": (2000, 2000, 0, 20000),
    "mean": (5280, 5283, 5250, 5310),
    "lam": (16, 18, 5, 50),
    "sig2": (20, 20, 5, 50),
    "a1": (-0.3, -0.3, -1, 1),
    "a2": (0.1, 0.05, -1, 1),
    "b1": (0.6, 0.6, 0, 5),
    "b2": (0.4, 0.4, 0, 5),
}
LANDAU_GAUSS = {
    "n": (8000, 8000, 0, 50000),
    "nb": (700, 700, 0, 5000),
    "ml": (6, 5.5, 0, 20),
    "sl": (1.25, 1.2, 0.2, 5),
    "sg": (1.6, 1.5, 0.3, 6),
}

"""Formulas in datacards and XML files mean what they mean to ROOT."""

import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muhat import InputError
from muhat.core.parameters import Parameter
from muhat.formats.root_formulas import Function, Functions
from muhat.model.description import Channel, Description, Sample
from muhat.model.formulas import evaluated
from muhat.model.model import Model


def read(text, arguments=("a", "b")):
    functions = Functions({"f": Function(text, arguments, "line 7")}, str)
    functions.use("f")
    return functions.translated["f"], functions.warnings


def value_of(text, values):
    return evaluated(text, {}, values)


# From RooFormulaVar in ROOT 6.40, at @0 = 2.5.
ROOTS_VALUES = {
    "3/2*@0": 2.5,
    "@0*3/2": 3.75,
    "-3/2": -1,
    "3./2": 1.5,
    "1e1/4": 2.5,
    "7%4": 3,
    "2^3/3": 8 / 3,
    "@0^(1/2)": 1,
    "@0^1/2": 1.25,
    "-@0^2": -6.25,
    "2^3^2": 512,
    "@0--1": 3.5,
    "abs(-3)/2": 1,
    "fabs(-3)/2": 1.5,
    "TMath::Max(3,1)/2": 1,
    "sq(3)/2": 4.5,
    "double(3)/2": 1.5,
    "3000000000/7": 428571428,
    "(@0>1)/2.": 0.5,
    "(@0>1?3:5.)/2": 1.5,
    "@0>3?1:@0>2?2:3": 2,
    "!0+1": 2,
    "@0==2.5": 1,
    "@0!=2.5": 0,
    "@0>1&&@0<2": 0,
    "@0>1||@0<2": 1,
    "1<2==1": 1,
    "3>2>1": 0,
    "pi": math.pi,
    "TMath::TwoPi()": 2 * math.pi,
    "TMath::Gaus(x[0],1,2)": 0.7548396019890073,
}


@pytest.mark.parametrize("text", ROOTS_VALUES)
def test_roots_values(text):
    assert value_of(read(text)[0], {"a": 2.5}) == pytest.approx(ROOTS_VALUES[text], rel=1e-12)


ONE_ARGUMENT = "sinh cosh asinh acosh atanh asin acos erfc log2 log1p expm1 exp2 cbrt"


@pytest.mark.parametrize("name", [*ONE_ARGUMENT.split(), "atan2", "hypot"])
def test_functions_and_their_slopes(name):
    count = 1 if name in ONE_ARGUMENT.split() else 2
    text = read(f"9+{name}({','.join(['-a+1', 'b'][:count])})")[0]
    channel = Channel("c", np.zeros(1), (Sample("s", np.ones(1), formulas=(f"{text}+0*b",)),))
    model = Model(Description((channel,), {"a": Parameter(0.0), "b": Parameter(1.0)}, ()))

    def right(a, b):
        return 9 + getattr(math, name)(*[1 - a, b][:count])

    for a, b in [(0.3, 2), (0.3, -2), (1.6, 0.5), (1.6, -0.5), (-1.5, 1)]:
        with contextlib.suppress(ValueError):  # outside the function's domain
            wanted = right(a, b), (right(a + 1e-6, b) - right(a - 1e-6, b)) / 2e-6
            value, gradient = model.evaluate(model.parameters.vector({"a": a, "b": b}), model.data)
            assert (value, gradient[0]) == pytest.approx(wanted, rel=1e-6)


def test_a_lost_remainder_gets_a_warning():
    assert "line 7: ROOT divides integers without a remainder, so 3/2 is 1" in read("3/2*a")[1][0]
    assert not read("4/2*a+3/2.0+a/2")[1]


def test_an_argument_hides_a_constant():
    assert value_of(read("e*pi", ("e",))[0], {"e": 2.0}) == 2 * math.pi


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a>1)/2", "as integers"),
        ("(a>1?3:5)/2", "as integers"),
        ("TMath::Sign(3,a)/2", "as integers"),
        ("1/0", "by zero"),
        ("100000*100000", "overflows"),
        ("010*a", "octal"),
        ("a++1", "linear fit"),
        ("a%2", "whole numbers"),
        ("k*a", "'k', which is not among its arguments"),
        ("floor(a)", "no function 'floor'"),
        ("sinh(a,b)", "does not take 2"),
        ("a?b", "expected ':'"),
        ("sinh(" * 30 + "a" + ")" * 30, "grows past"),
    ],
    ids=lambda text: text[:16],
)
def test_what_cannot_be_read_as_root_does_is_refused(text, message):
    with pytest.raises(InputError, match=f"line 7: .*{message}"):
        read(text)


def test_a_long_sum_does_not_nest():
    assert value_of(read("+".join(["a*b"] * 2000))[0], {"a": 2, "b": 0.5}) == 2000


PIECES = [*"()+-*/%^,<>?:!=&|.ab0129", "@0", "pi", "sq(", "max(", "TMath::Pi(", "&&", "=="]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_has_a_value_or_is_refused(text):
    with contextlib.suppress(InputError):
        assert isinstance(value_of(read(text)[0], {"a": 2.5, "b": -1}), float)

"""Written bounds hold, and a range of one point is a constant."""

import pytest

import muhat


def card(tmp_path, *lines, observed=14):
    path = tmp_path / "card.txt"
    head = f"bin sr\nobservation {observed}\nbin sr sr\nprocess s b\nprocess 0 1\nrate 3 10\n"
    path.write_text(head + "".join(f"{line}\n" for line in lines))
    return muhat.load(path)


@pytest.mark.parametrize("method", ["cls", "cls-asymptotic", "bayes", "bayes-sampler"])
def test_a_range_of_one_point_is_a_constant(tmp_path, method):
    model = card(tmp_path, "k rateParam sr b 1.2 [1.2,1.2]")
    known = muhat.counting(observed=14, background=12, efficiency=3)
    found, right = (muhat.limit(m, method=method, seed=1).observed for m in (model, known))
    assert found == pytest.approx(right, rel=1e-4)
    assert muhat.fit(model).errors["k"] == 0

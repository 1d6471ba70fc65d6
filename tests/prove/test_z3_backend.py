import pytest
import z3

from tests.support import formulas
from warpproof import InputError

# A reference, a candidate that Z3 proves equal to it, and a near miss.
PAIRS = {
    "polynomial": ("(x + y) * (x - y)", "fma(x, x, -(y * y))", "fma(x, x, y * y)"),
    "exact constant": ("x * 0.1", "x * 0.05 + x * 0.05", "x * 0.10000001"),
    "maximum": ("max(x, y)", "y if x < y else x", "x if x < y else y"),
    "infinity": ("x", "max(x, y * 0.0 - inf)", "max(x, inf)"),
    "exp of infinity": ("x", "x + exp2(-inf * 2.0 - y)", "x + exp2(-inf * -2.0 - y)"),
    "division": ("x * y / y", "x", "x * z / z"),
    "definedness": ("x", "x + 0.0 * y", "x + 0.0 * (1.0 / y)"),
    "guard": ("0.0 if y == 0.0 else x / y", "x * rcp(y) if y != 0.0 else 0.0", "x / y"),
    "domain": ("sqrt(x) * 0.0", "sqrt(x) - sqrt(x)", "sqrt(y) - sqrt(y)"),
    "integers": ("a * 3", "(a << 1) + a", "(a << 1) | a"),
}


def by_z3(*pair, **options):
    return formulas.compare(*pair, backend="z3", **{"z3_timeout": 5} | options)


@pytest.mark.parametrize("name", PAIRS)
def test_z3_proves_a_pair_and_refuses_its_near_miss(name):
    reference, equal, miss = PAIRS[name]
    assert by_z3(reference, equal).outcomes == {"equivalent": 1}
    assert by_z3(reference, miss).verdict in ("different", "unknown")


def test_outcomes_are_counted_and_only_all_of_them_prove():
    report = by_z3("x, y, cvt_rni_f32_f32(x)", "x + 0.0, y * 1.0, cvt_rni_f32_f32(x)")
    assert (report.verdict, report.status) == ("unknown", 3)
    assert report.outcomes == {"equivalent": 2, "unsupported": 1}


def test_a_model_is_a_difference_only_once_it_is_confirmed():
    report = by_z3("x, max(y, 0.0)", "x, y")
    assert report.outcomes == {"equivalent": 1, "different": 1}
    assert report.witness.candidate < report.witness.reference == 0
    assert by_z3("sqrt(x * x)", "abs(x)").outcomes == {"unknown": 1}


def test_a_query_past_its_limit_is_charged_the_limit():
    report = by_z3("exp2(x) + y", "y + exp2(x) * 2.0 - exp2(z)", exp_axiom=True, z3_timeout=0.001)
    assert [(it.outcome, it.seconds) for it in report.queries] == [("timeout", 0.001)]


def test_the_axiom_proves_the_addition_law():
    assert by_z3("exp2(x + y)", "exp2(x) * exp2(y)", exp_axiom=True).verdict == "equivalent"
    assert (
        by_z3("exp2(x + y)", "exp2(x) + exp2(y)", exp_axiom=True, z3_timeout=1).verdict
        != "equivalent"
    )


def test_a_saved_query_replays_and_is_linear_in_the_graph(tmp_path):
    doubling = "s = x; " + "s = s + s; " * 60 + "s"
    by_z3(doubling, f"x * {2.0**60}", save_queries=tmp_path)
    (path,) = tmp_path.iterdir()
    solver = z3.Solver()
    solver.from_file(str(path))
    assert (path.name, solver.check()) == ("out-0.smt2", z3.unsat) and len(path.read_text()) < 3000


def test_its_flags_need_the_back_end():
    with pytest.raises(InputError, match="need --backend z3"):
        formulas.compare("x", "x", exp_axiom=True)

"""Properties of the kernel, and hard inputs."""

import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import attrs
import mpmath
import numpy as np
import pytest
from scipy import special, stats

from modelcrit.errors import InputError
from modelcrit.kernel.pointwise import NonFiniteLoglik, PointwiseTerms, k_threshold, pointwise_terms
from modelcrit.kernel.tail_fit import TailFit

Y = stats.norm.ppf((np.arange(30) + 0.5) / 30)
MU = np.random.default_rng(0).normal(0, 30**-0.5, (4, 1000))


def normal_loglik(mu):
    return stats.norm.logpdf(Y - mu[..., None])


BASE = normal_loglik(MU)


def terms(loglik, r_eff=None, cores=1):
    return pointwise_terms(loglik, r_eff, cores)


def with_column(column):
    loglik = BASE.copy()
    loglik[..., 0] = column
    return loglik


def varied(shape, seed=0):
    """Columns from nearly flat to very wide, of both skews, independent to sticky."""
    rng = np.random.default_rng(seed)
    z, correlation = rng.normal(size=shape), rng.choice([0, 0.5, -0.5, 0.97], shape[2])
    for draw in range(1, shape[1]):
        z[:, draw] = correlation * z[:, draw - 1] + np.sqrt(1 - correlation**2) * z[:, draw]
    return 10 ** rng.uniform(-3, 2.3, shape[2]) * (z + rng.uniform(-1, 0.2, shape[2]) * z**2)


def assert_identical(found, expected, but=None):
    for name, values in attrs.asdict(expected).items():
        if name != but:
            np.testing.assert_array_equal(getattr(found, name), values, err_msg=name, strict=True)


def exact(column, r_eff):
    """elpd, k, ESS and MCSE straight from their definitions, free of overflow and rounding."""
    with mpmath.workdps(40):
        ratios = [mpmath.exp(mpmath.mpf(column.min()) - x) for x in np.sort(column, None)[::-1]]
        m = int(np.ceil(min(column.size / 5, 3 * np.sqrt(column.size / r_eff))))
        cutoff, points = ratios[-m - 1], 30 + int(np.sqrt(m))
        x = [ratio - cutoff for ratio in ratios[-m:]]

        def kappa(theta):
            return mpmath.log(mpmath.fprod(1 - theta * value for value in x)) / m

        steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
        grid = [1 / x[-1] + float(step) / (3 * x[int(m / 4 + 0.5) - 1]) for step in steps]
        profile = [mpmath.exp(m * (mpmath.log(-t / kappa(t)) - kappa(t) - 1)) for t in grid]
        theta = mpmath.fdot(grid, profile) / sum(profile)
        sigma, k = -kappa(theta) / theta, (m * kappa(theta) + 5) / (m + 10)
        tail = [min(cutoff + sigma * ((1 - (r + 0.5) / m) ** -k - 1) / k, 1) for r in range(m)]
        weights = np.array(ratios[:-m] + tail)
        weights, likelihood = weights / weights.sum(), 1 / np.array(ratios)
        mean = weights @ likelihood
        mcse = mpmath.sqrt(mpmath.log1p(weights**2 @ (likelihood / mean - 1) ** 2 / r_eff))
        found = mpmath.log(mean) + column.min(), k, r_eff / (weights @ weights), mcse
        return [float(value) for value in found]


@pytest.mark.parametrize("shape", [(1, 27, 12), (3, 43, 12), (2, 128, 12)])
def test_any_shape_of_column_matches_the_definitions(shape):
    loglik = varied(shape)
    found = terms(loglik)
    rows = np.concatenate(loglik)
    assert found.lppd == pytest.approx(special.logsumexp(rows, 0, b=1 / len(rows)), abs=1e-12)
    assert found.p_waic == pytest.approx(rows.var(axis=0, ddof=1), rel=1e-12)
    assert found.draw_totals == pytest.approx(loglik.sum(axis=2), abs=1e-10)
    fitted = np.flatnonzero(found.tail_fit == TailFit.FITTED)
    assert len(fitted) >= 10
    for i in fitted:
        ours = found.elpd_loo[i], found.pareto_k[i], found.ess[i], found.mcse[i]
        assert ours == pytest.approx(exact(rows[:, i], found.r_eff[i]), rel=1e-10, abs=1e-11)


@pytest.mark.parametrize("draws", [30, 200])
@pytest.mark.parametrize("gap", [0.1, 2, 4, 299, 301, 500, 690])
@pytest.mark.parametrize("kind", ["one outlier", "even", "high outlier", "cliff in the tail"])
def test_very_wide_columns_match_the_definitions(draws, gap, kind):
    column = np.sort(np.random.default_rng(1).normal(size=draws))
    if kind == "even":
        column = np.linspace(0, 5 * gap, draws)
    elif kind == "high outlier":
        column[-1] += 1e4 * gap
    elif kind == "one outlier":
        column[0] -= gap
    else:
        column[: draws // 5] -= 3 * gap
    found = terms(column[None, :, None], 1.0)
    ours = np.concatenate([found.elpd_loo, found.pareto_k, found.ess, found.mcse])
    assert ours == pytest.approx(exact(column, 1), rel=1e-10, abs=1e-10)


def test_a_grid_point_at_zero_takes_its_limit():
    column = np.repeat([0.0, 1.0], [95, 1205])  # the tail's quartile is its maximum; 40 grid points
    found = terms(column[None, :, None], 1.0)
    nearby = np.r_[-1e-9, column[1:]]
    assert found.pareto_k[0] == pytest.approx(exact(nearby, 1)[1], abs=1e-6)


@pytest.mark.parametrize("shift", [-1e6, -800, 800])
def test_a_shift_moves_only_the_densities(shift):
    base, moved = terms(BASE), terms(BASE + shift)
    assert moved.elpd_loo - shift == pytest.approx(base.elpd_loo, abs=1e-9)
    assert moved.lppd - shift == pytest.approx(base.lppd, abs=1e-9)
    for name in "p_waic", "pareto_k", "r_eff", "ess", "mcse":
        assert getattr(moved, name) == pytest.approx(getattr(base, name), rel=1e-7, abs=1e-7)


def test_permuting_units_permutes_their_terms():
    loglik, order = varied((3, 333, 300)), np.random.default_rng(0).permutation(300)
    base, found = attrs.asdict(terms(loglik)), attrs.asdict(terms(loglik[..., order]))
    assert found.pop("draw_totals") == pytest.approx(base["draw_totals"])
    np.testing.assert_equal(found, {name: base[name][order] for name in found})


@pytest.mark.parametrize("block", [1, 7, 8, 129])
@pytest.mark.parametrize("given", [False, True])
def test_blocks_from_several_threads_give_the_same_terms(block, given):
    loglik, r_eff = varied((3, 333, 300)), np.linspace(0.01, 2, 300)

    def part(units):
        return terms(loglik[..., units], r_eff[units] if given else None)

    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(part, [slice(start, start + block) for start in range(0, 300, block)])
        joined = PointwiseTerms.concatenate(parts)
    assert_identical(joined, part(slice(None)), but="draw_totals")
    assert joined.draw_totals == pytest.approx(loglik.sum(axis=2))


def test_concatenate_lets_go_of_draw_totals():
    seen = []

    def parts():
        for unit in range(5):
            assert all(reference() is None for reference in seen[:-1])
            part = terms(BASE[..., unit : unit + 1])
            seen.append(weakref.ref(part.draw_totals))
            yield part

    assert len(PointwiseTerms.concatenate(parts()).lppd) == 5


@pytest.mark.parametrize("cores", [2, 3, 16])
def test_cores_change_nothing(cores):
    loglik = varied((2, 20, 17_000))
    assert_identical(terms(loglik, cores=cores), terms(loglik))


def memory_mapped(loglik, folder):
    np.save(folder / "loglik.npy", loglik)
    return np.load(folder / "loglik.npy", mmap_mode="r")


def in_records(loglik, _):
    records = np.zeros(loglik.shape[:2], [("flag", "i1"), ("loglik", float, loglik.shape[2])])
    records["loglik"] = loglik
    return records["loglik"]


LAYOUTS = {
    "fortran": lambda x, _: np.asfortranarray(x),
    "units first": lambda x, _: np.moveaxis(np.moveaxis(x, 2, 0).copy(), 0, 2),
    "draws first": lambda x, _: x.swapaxes(0, 1).copy().swapaxes(0, 1),
    "reversed draws": lambda x, _: x[::-1, ::-1].copy()[::-1, ::-1],
    "reversed units": lambda x, _: x[..., ::-1].copy()[..., ::-1],
    "every other unit": lambda x, _: x.repeat(2, axis=2)[..., ::2],
    "broadcast chains": lambda x, _: np.broadcast_to(x[:1], x.shape),
    "broadcast units": lambda x, _: np.broadcast_to(x[..., :1], x.shape),
    "memory-mapped": memory_mapped,
    "unaligned": in_records,
} | {
    code: lambda x, _, code=code: x.clip(-6e4).astype(code)
    for code in ["f4", "f2", ">f8", ">f4", "longdouble", "i8", "bool"]
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_type_change_nothing_and_the_input_is_untouched(layout, tmp_path):
    loglik = LAYOUTS[layout](varied((3, 333, 141)), tmp_path)
    plain, writeable = np.array(loglik, float, order="C"), loglik.flags.writeable
    assert_identical(terms(loglik, cores=2), terms(plain.copy()))
    np.testing.assert_array_equal(loglik, plain)
    assert loglik.flags.writeable == writeable


@pytest.mark.parametrize(("dtype", "cores"), [("f8", 2), (">f4", 2), ("f8", 64)])
def test_extra_memory_is_under_a_tenth_of_the_matrix(dtype, cores):
    loglik = np.broadcast_to(BASE[..., :1].astype(dtype), (4, 1000, 10_000))
    terms(BASE)
    tracemalloc.start()
    terms(loglik, cores=cores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < loglik.nbytes / 10


@pytest.mark.parametrize(
    ("loglik", "elpd"),
    [
        (BASE, "-42.949"),
        (BASE.astype("f4"), "-42.949"),
        (with_column(-2.5), "-42.177"),
        (with_column(0), "-39.677"),
        (BASE[..., :1], "-3.2723"),
        (BASE[:1], "-42.912"),
        (BASE[:1, :2], "-41.96379"),
        (BASE[:1, :10], "-42.49279"),
        (BASE[:, :999], "-42.9496"),
        (normal_loglik(np.vstack([MU[:3], np.full(1000, 0.5)])), "-44.36"),
        (normal_loglik(np.vstack([MU[:3], np.zeros(1000)])), "-42.70"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_known_totals(loglik, elpd):
    assert f"{terms(loglik).elpd_loo.sum():.{len(elpd.partition('.')[2])}f}" == elpd


def test_swapped_axes_give_high_k():
    found = terms(np.concatenate(BASE).T[None], 1.0)
    assert round(found.elpd_loo.sum()) == -6727
    assert (found.pareto_k >= k_threshold(30)).any()


@pytest.mark.parametrize("value", [-2.5, 0, 0.1, -1e300, -1.7e308])
def test_a_constant_unit_is_exact(value):
    found = attrs.asdict(terms(with_column(value), 0.5))
    del found["draw_totals"]
    assert {name: values[0] for name, values in found.items()} == {
        "lppd": value,
        "elpd_loo": value,
        "p_waic": 0,
        "mcse": 0,
        "r_eff": 1,
        "ess": 4000,
        "pareto_k": -np.inf,
        "tail_fit": TailFit.FLAT,
    }


def test_a_near_certain_outcome_is_flat():
    found = terms(with_column(-np.exp(MU - 45)))
    assert found.tail_fit[0] == TailFit.FLAT
    assert found.elpd_loo[0] == found.lppd[0] == pytest.approx(-np.exp(MU - 45).mean(), abs=1e-30)


def test_columns_that_round_to_constants():
    found = terms(BASE - 1e300)
    assert (found.elpd_loo == -1e300).all() and (found.lppd == -1e300).all()


@pytest.mark.parametrize(("mu", "elpd"), [(0.2 * np.sign(MU), -43.11302), (MU.round(1), -42.97433)])
def test_ties_with_small_weights_are_bounded(mu, elpd):
    found = terms(normal_loglik(mu))
    assert found.elpd_loo.sum() == pytest.approx(elpd, abs=5e-6)
    assert (found.tail_fit == TailFit.BOUNDED).all() and (found.pareto_k == -np.inf).all()


def test_one_draw_with_all_the_weight():
    found = terms(with_column(1e4 * BASE[..., 0]))
    assert round(found.elpd_loo[0]) == -46247
    assert (found.pareto_k[0], found.tail_fit[0]) == (np.inf, TailFit.TIED)


@pytest.mark.parametrize("draws", [2, 10, 24])
def test_too_few_draws_for_a_tail_keep_raw_weights(draws):
    found = terms(BASE[:1, :draws])
    assert found.elpd_loo == pytest.approx(-np.log(np.exp(-BASE[0, :draws]).mean(0)), abs=1e-12)
    assert (found.tail_fit == TailFit.TOO_SHORT).all() and (found.pareto_k == np.inf).all()


@pytest.mark.parametrize("shape", [(1, 2), (5, 1), (2, 7), (1, 21), (3, 33), (4, 250)])
def test_finite_input_never_gives_nan(shape):
    rng = np.random.default_rng(2)
    scales = [1e-9, 1e-7, 1, 100, 700, 1e4, 1e17, 1e160, 1e300, 1.7e308]
    z = rng.uniform(-1, 1, (*shape, 400))
    loglik = np.dstack([z, z.round(), z**21, z > 0.99]) * rng.choice(scales, 1600)
    found = terms(loglik)
    for name in "lppd", "elpd_loo", "r_eff", "ess", "mcse":
        assert np.isfinite(getattr(found, name)).all(), name
    assert not np.isnan(found.pareto_k).any() and (found.p_waic >= 0).all()


@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan])
@pytest.mark.parametrize("cores", [1, 4])
@pytest.mark.parametrize("place", [(0, 0, 0), (1, 998, 63), (3, 0, 95)])
def test_the_first_non_finite_entry_is_named(value, cores, place):
    loglik = np.tile(BASE[:, :999], 5)
    loglik[place] = loglik[3, 7, place[2]] = loglik[0, 0, place[2] + 1 :] = value
    with pytest.raises(NonFiniteLoglik) as caught:
        terms(loglik, cores=cores)
    error = pickle.loads(pickle.dumps(caught.value))
    np.testing.assert_equal((error.chain, error.draw, error.unit, error.value), (*place, value))
    assert "is {} at chain {}, draw {}, unit {} ".format(value, *place) in str(error)


@pytest.mark.parametrize("r_eff", [0, -1, np.nan, np.inf, [1, 1], "auto"])
def test_invalid_r_eff(r_eff):
    with pytest.raises(InputError, match="r_eff"):
        terms(BASE, r_eff)


def test_one_draw_is_refused():
    with pytest.raises(InputError, match="at least two"):
        terms(BASE[:1, :1])


def test_k_threshold():
    assert [k_threshold(draws) for draws in (10, 100, 4000)] == [0, 0.5, 0.7]


@pytest.mark.parametrize("gap", [0.3, 0.4, 6.9, 7.1, 30])
@pytest.mark.parametrize("spread", [1e-4, 1e-2])
def test_one_dominant_ratio_costs_the_body_no_digits(gap, spread):
    column = spread * np.random.default_rng(2).normal(size=2000)
    column[7] = -gap
    found = terms(column[None, :, None], 1.0)
    ours = np.concatenate([found.elpd_loo, found.pareto_k, found.ess, found.mcse])
    assert ours == pytest.approx(exact(column, 1), rel=1e-10, abs=1e-10)

"""The default sampler against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import stats

import modelcrit as mc
from modelcrit import Parameter as P
from modelcrit.inference.mcmc import independence, ridges, run
from modelcrit.inference.mcmc.mixture import Mixture
from modelcrit.inference.mcmc.search import search
from modelcrit.inference.mcmc.target import Target
from modelcrit.inference.sampling import draw_posterior
from modelcrit.kernel.chains import diagnose
from modelcrit.model.density import Density
from modelcrit.model.evaluator import Evaluator
from tests.inference import posteriors as known
from tests.inference.posteriors import ArrayModel, Model, normal_terms


def draw(model, seed=1, chains=4, draws=1000, **keywords):
    return draw_posterior(Evaluator(model), seed=seed, chains=chains, draws=draws, **keywords)


def assert_right(draws, exact):
    assert not draws.doubts
    assert draws.values.shape == (4, 1000, exact.shape[1])
    assert abs(known.errors_in_standard_units(draws.values, exact)).max() < 4
    found = diagnose(draws.values)
    assert found.r_hat.max() <= 1.01
    assert found.ess_bulk.min() >= 2000
    assert len(np.unique(draws.flat[:, 0])) > 3600


@pytest.mark.parametrize(
    "case",
    [
        known.normal,
        known.normal_of_four_points,
        known.huge_units,
        known.tiny_units,
        known.skewed,
        known.cauchy,
        known.two_cauchys,
        known.correlated,
        known.uniform,
        known.shifted_exponential,
        known.gev,
        known.banana,
        known.thin_ridge,
        known.eight_schools,
        known.linear_regression,
        known.logistic_regression,
    ],
)
def test_draws_match_the_exact_posterior(case):
    model, exact = case(np.random.default_rng(0))
    draws = draw(model)
    assert_right(draws, exact)
    assert not draws.notes


def test_errors_over_seeds_are_no_more_than_the_ess_promises():
    model, exact = known.skewed(np.random.default_rng(0))
    errors = [known.errors_in_standard_units(draw(model, seed).values, exact) for seed in range(30)]
    assert np.sqrt(np.mean(np.square(errors))) < 1
    assert abs(np.mean(errors, axis=0)).max() < 0.6


@pytest.mark.parametrize("case", [known.skewed, known.shifted_exponential, known.gev])
def test_walkers_alone_are_exact(case, monkeypatch):
    monkeypatch.setattr(independence, "BUDGET_SHARE", 0)
    model, exact = case(np.random.default_rng(0))
    assert_right(draw(model), exact)


def test_the_metropolis_step_mends_a_ceiling_that_is_too_low():
    rng = np.random.default_rng(0)
    proposals = rng.normal(size=60_000)
    held = proposals[independence.metropolis_states(np.maximum(proposals, 0), rng)]
    above = np.exp(0.5) * stats.norm.cdf(1)
    assert np.mean(held > 0) == pytest.approx(above / (above + 0.5), abs=0.01)


def test_the_mixture_draws_from_its_own_density():
    roots = np.array([[[1e-6, 0], [2e6, 1e6]], [[3e-6, 0], [0, 1e6]]])
    mixture = Mixture(np.array([0.3, 0.7]), np.array([[0, 0], [1e-6, 1e6]]), roots, 5.0)
    points = mixture.draw(np.random.default_rng(0), 100_000)
    other = stats.norm.logpdf(points, 0, [1e-6, 1e6]).sum(axis=1)
    assert np.exp(other - mixture.log_density(points)).mean() == pytest.approx(1, abs=0.02)


def test_a_funnel_is_found_and_doubted():
    model, exact = known.centred_eight_schools(np.random.default_rng(0))
    draws = draw(model)
    assert "funnel at one end of tau" in draws.doubts[-1]
    assert np.median(draws.flat[:, 1]) == pytest.approx(np.median(exact[:, 1]), rel=0.25)
    assert model.evaluations <= run.budget(10, 4000)


def test_a_second_mode_gets_its_share_and_a_note():
    model, exact = known.two_modes(np.random.default_rng(0))
    draws = draw(model)
    assert_right(draws, exact)
    assert "several modes" in draws.notes[0]


@pytest.mark.parametrize("seed", [0, 1])
def test_both_labellings_of_a_mixture_are_found(seed):
    """The first climb starts with equal means, and ends on a minor mode where they still are."""
    rng = np.random.default_rng(seed)
    y = np.concatenate([rng.normal(10, 1, 60), rng.normal(16, 1, 140)])

    def terms(a, b, sd, share):
        first, second = normal_terms(y, a, sd), normal_terms(y, b, sd)
        return np.logaddexp(np.log(share) + first, np.log1p(-share) + second)

    means = (P(name, prior=stats.norm(0, 30)) for name in "ab")
    rest = P("sd", prior=stats.halfnorm(0, 10)), P("share", lower=0, upper=1)
    a, b, _, _ = draw(Model(terms, *means, *rest), seed).flat.T
    assert np.mean(a < b) == pytest.approx(0.5, abs=0.045)


def free_form(d, log_density):
    class FreeForm:
        parameters, vectorized = (P("x", shape=d),), True

        def pointwise_data_loglik(self, x):
            return log_density(x)[..., None]

    return FreeForm()


def either_sign(x):
    return -0.5 * ((abs(x) - 8) ** 2).sum(axis=-1)


def test_every_combination_of_ambiguous_signs_is_found_or_doubted():
    draws = draw(free_form(4, either_sign))
    shares = np.bincount((draws.flat > 0) @ [1, 2, 4, 8], minlength=16) / 4000
    assert not draws.doubts and shares == pytest.approx(1 / 16, abs=0.02)
    assert "more modes than the 16" in draw(free_form(6, either_sign)).doubts[0]


def test_the_aliases_of_a_frequency_get_their_mass():
    rng = np.random.default_rng(5)
    t = np.sort(rng.uniform(0, 50, 30))
    y = np.sin(2.3 * t) + rng.normal(0, 0.7, 30)
    model = free_form(2, lambda x: -((y - x[:, 1:] * np.sin(x[:, :1] * t)) ** 2).sum(1) / 0.98)
    model.parameters = (P("w", prior=stats.uniform(0, 5)), P("a", prior=stats.uniform(0, 3)))
    grid = np.stack(np.meshgrid(np.arange(0.001, 5, 0.002), np.arange(0.05, 3, 0.1)), -1)
    mass = np.exp(model.pointwise_data_loglik(grid.reshape(-1, 2))).reshape(grid.shape[:2])
    exact = mass[abs(grid[..., 0] - 2.3) < 0.06].sum() / mass.sum()
    found = (abs(draw(model, seed=3).flat[:, 0] - 2.3) < 0.06).mean()
    assert found == pytest.approx(exact, abs=0.04)


def test_the_mass_beyond_the_end_of_a_bent_ridge_is_measured():
    rng = np.random.default_rng(0)
    model = free_form(2, lambda x: -0.5 * x[:, 0] ** 2 - 50 * (x[:, 1] - x[:, 0] ** 2) ** 2)
    target = Target(Density(Evaluator(model), prior=True, jacobian=True), 10**6, lambda _: None)

    def missed(most):
        x = stats.norm.ppf(rng.uniform(0, most, 4000))
        return ridges.missed_ends(target, np.c_[x, x**2 + rng.normal(0, 0.1, 4000)], rng)

    (end,) = missed(0.99)
    assert end.coordinate == 0 and end.share == pytest.approx(0.01, abs=0.004)
    assert not any(missed(1) for _ in range(20))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("power", [1, 2])
def test_a_mode_that_mirrors_the_first_gets_its_half(power, seed):
    y = np.random.default_rng(seed).laplace(1.5, 0.5, 30).round(1)

    def terms(m, s):
        return -(np.abs((y - np.abs(m - 3)) / s) ** power) / power - np.log(s)

    model = Model(terms, P("m", prior=stats.norm(3, 10)), P("s", lower=0, prior=stats.expon()))
    assert (draw(model, seed).flat[:, 0] > 3).mean() == pytest.approx(0.5, abs=0.04)


def test_an_easy_posterior_takes_few_evaluations():
    model, _ = known.normal(np.random.default_rng(0))
    draw(model)
    assert model.evaluations < 6500


def test_a_peak_with_kinks_is_placed_quickly_and_counts_as_a_mode():
    y = np.random.default_rng(0).laplace(size=66).round(1)
    model = Model(lambda m, s: -np.abs(y - m) / s - np.log(s), P("m"), P("s", lower=0))
    target = Target(Density(Evaluator(model), prior=True, jacobian=True), 10**6, lambda _: None)
    mode = search(target, None, [], allowance=10_000)
    assert mode.regular and mode.free[0] == pytest.approx(np.median(y), abs=0.1)
    assert np.sqrt(mode.covariance.diagonal()) == pytest.approx([66**-0.5] * 2, rel=0.4)


def test_the_seed_decides_the_draws_and_global_state_is_untouched():
    model, _ = known.normal(np.random.default_rng(0))
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (draw(model, seed).values for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.isin(first, other).any()
    assert not np.isin(first[0], first[1]).any()
    assert np.array_equal(before, np.random.get_state()[1])  # noqa: NPY002


def test_a_plain_model_is_sampled_too():
    model, exact = known.normal(np.random.default_rng(0))
    model.vectorized = False
    assert_right(draw(model), exact)


@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize(("chains", "draws"), [(1, 10), (3, 777), (20, 50), (2, 6001)])
def test_any_number_of_chains_and_draws(chains, draws, walk, monkeypatch):
    if walk:
        monkeypatch.setattr(independence, "BUDGET_SHARE", 0)
    found = draw(known.skewed(np.random.default_rng(0))[0], chains=chains, draws=draws)
    assert found.values.shape == (chains, draws, 1)
    assert not found.doubts


def test_fixed_parameters_stay_fixed():
    values = draw(Model(lambda a, b: normal_terms(a, b, 1), P("a", fixed=3.0), P("b"))).flat
    assert (values[:, 0] == 3).all()
    assert values[:, 1].mean() == pytest.approx(3, abs=0.08)


@pytest.mark.parametrize("outlier", [25, 1e6])
def test_a_refit_without_a_gross_outlier(outlier):
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=29), outlier)
    model, whole = known.normal_of(y, rng)
    refit = draw(model, held_out=np.array([29]), near=whole[:4000])
    assert_right(refit, known.normal_of(y[:29], rng)[1])


def test_a_refit_without_an_edge_unit():
    rng = np.random.default_rng(0)
    y = np.append(rng.exponential(size=29), -30)
    model, whole = known.shifted_exponential_of(y, rng)
    refit = draw(model, held_out=np.array([29]), near=whole[:4000])
    assert_right(refit, known.shifted_exponential_of(y[:29], rng)[1])


def test_a_refit_that_is_far_wider():
    y, errors = np.array([0.0, 1.0]), np.array([1e-4, 100])
    model, rng = Model(lambda mu: normal_terms(y, mu, errors), P("mu")), np.random.default_rng(0)
    refit = draw(model, held_out=np.array([0]), near=rng.normal(0, 1e-4, (4000, 1)))
    assert_right(refit, rng.normal(1, 100, (known.EXACT, 1)))


def test_a_refit_keeps_the_modes_of_the_whole_fit():
    model, exact = known.two_modes(np.random.default_rng(0))
    refit = draw(model, held_out=np.array([0]), near=exact[:4000])
    assert np.mean(refit.flat < 0) == pytest.approx(np.mean(exact < 0), abs=0.04)


IMPROPER = {
    "unused": Model(lambda a, b: normal_terms(a, 0, 1), P("a"), P("b")),
    "separation": Model(lambda b: -np.logaddexp(0, -b), P("b")),
    "at zero": Model(lambda a: -a - np.log(a), P("a", lower=0)),
    "at another bound": Model(lambda a: -a - np.log(a - 1), P("a", lower=1)),
    "barely": Model(lambda a: -np.log1p(abs(a)), P("a")),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_posterior_is_never_quiet(name, monkeypatch):
    monkeypatch.setattr(run, "budget", lambda n_free, total: 100_000)
    try:
        message = " ".join(draw(IMPROPER[name]).doubts)
    except mc.InputError as error:
        message = str(error)
    assert "proper" in message


def test_a_spent_budget_is_reported(monkeypatch):
    monkeypatch.setattr(run, "budget", lambda n_free, total: 100_000)
    model = ArrayModel(lambda x: -np.log1p(x**2), P("x", shape=8))
    with pytest.warns(mc.ReliabilityWarning, match="budget of 100,000 .* raise n_draws"):
        fit = mc.BayesianAnalysis(model, seed=1, assume_proper=True)
        _ = fit.draws
    assert model.evaluations <= 100_000
    assert not fit.convergence.converged


def test_nan_is_impossible_and_reported():
    draws = draw(Model(lambda x: 2 * np.log(x) - x, P("x")))
    assert_right(draws, np.random.default_rng(0).gamma(3, size=(known.EXACT, 1)))
    assert "gave nan at (x = -" in draws.notes[0]


def test_a_posterior_cut_short_by_nan_is_doubted():
    draws = draw(free_form(1, lambda x: np.where(x < 1.5, -0.5 * x**2, np.nan)[:, 0]))
    assert "cut short. The model gave nan at (x[0] = 1." in draws.doubts[0]


def test_an_error_at_some_points_is_reported():
    def terms(x):
        if x < 0:
            raise ValueError("negative")
        return -x

    model = Model(terms, P("x"))
    model.vectorized = False
    assert "raised ValueError('negative') at (x = -" in draw(model).notes[0]


@pytest.mark.parametrize("kind", [ValueError, KeyError])
def test_a_model_that_always_raises_shows_its_error(kind):
    def terms(x):
        raise kind("my own words")

    with pytest.raises((mc.InputError, kind), match="my own words"):
        draw(Model(terms, P("x")))


@pytest.mark.parametrize("after", [5, 2000])
def test_an_interrupt_stops_it(after):
    def terms(x):
        if model.evaluations > after:
            raise KeyboardInterrupt
        return -(x**2)

    model = Model(terms, P("x"))
    with pytest.raises(KeyboardInterrupt):
        draw(model)


def test_progress_is_shown(monkeypatch, capsys):
    monkeypatch.setattr("modelcrit.base.progress.DELAY_SECONDS", 0)
    draw(Model(lambda x: -(x**2), P("x")), progress=True)
    assert "Sampling Model" in capsys.readouterr().err

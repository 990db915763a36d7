"""The fast path: the rejection chain of Tierney (1994), with all proposals scored in batches.

Proposals from the mixture are kept with probability min(1, w / ceiling), where w is posterior over
mixture. That alone is exact wherever w is below the ceiling. A Metropolis-Hastings step makes it
exact everywhere, by repeating the few draws that lie above.
"""

import math

import attrs
import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.inference.mcmc.fitting import refit
from modelcrit.inference.mcmc.goal import Chains, Goal, judge
from modelcrit.inference.mcmc.mixture import Mixture
from modelcrit.inference.mcmc.target import BATCH, Target

PLANNED_REPEATS = 0.03
MOST_TIES = 0.08
BURN_IN = 20
LARGEST_POOL, MOST_FITTED_POINTS = 16_000, 8000
MOST_SETBACKS = 4


@attrs.frozen(eq=False)
class Pool:
    """Draws from the mixture, with their log posterior densities and log importance weights."""

    points: Array
    values: Array
    log_weights: Array

    def __getitem__(self, rows: IntArray) -> "Pool":
        return Pool(self.points[rows], self.values[rows], self.log_weights[rows])

    @staticmethod
    def join(pools: list["Pool"]) -> "Pool":
        fields = zip(*(attrs.astuple(pool, recurse=False) for pool in pools), strict=True)
        return Pool(*map(np.concatenate, fields))


def sample_independently(
    target: Target, mixture: Mixture, goal: Goal, rng: np.random.Generator
) -> tuple[Chains | None, Mixture]:
    """Chains that meet the goal, if a third of the budget is enough, and the improved mixture."""
    limit = target.spent + target.budget // 3
    size, tuning, setbacks = 400 + 40 * target.n_free, 0, 0
    while target.spent + size < limit and setbacks < MOST_SETBACKS:
        pool = _propose(target, mixture, rng, size)
        tuning += size
        if np.count_nonzero(pool.log_weights > -np.inf) < max(goal.chains, 10):
            break
        ceiling, cost = _plan(pool.log_weights)
        expense = cost * goal.total
        # Tuning goes on until it has cost about as much as it could still save.
        if expense <= 1.5 * goal.total + 2 * tuning and target.spent + expense < limit:
            chains, pool = _run(target, mixture, pool, ceiling, cost, goal, rng)
            if chains is not None and chains.meet(goal):
                return chains, mixture
        points, weights, ess = _fitting_sample(pool, rng)
        target.refuse_drift(points)
        mixture = refit(mixture, points, weights, ess)
        setbacks += size == LARGEST_POOL and target.spent + expense > limit
        size = min(2 * size, LARGEST_POOL)
    return None, mixture


def _propose(target: Target, mixture: Mixture, rng: np.random.Generator, size: int) -> Pool:
    pools = []
    for start in range(0, size, BATCH):
        points = mixture.draw(rng, min(BATCH, size - start))
        values = target(points)
        log_weights = values - mixture.log_density(points)
        pools.append(Pool(points, values, np.where(log_weights < np.inf, log_weights, -np.inf)))
    return Pool.join(pools)


def _plan(log_weights: Array) -> tuple[float, float]:
    """The log ceiling that leaves `PLANNED_REPEATS`, and the evaluations that a draw then costs."""
    top = log_weights.max()
    weights = np.sort(np.exp(log_weights - top))[::-1]
    weights_above = weights[weights > 1e-100]
    # A draw above the ceiling is repeated w / ceiling - 1 times, so long runs count most.
    repeats = (weights_above**2).cumsum() / weights_above - weights_above.cumsum()
    ceiling = np.interp(PLANNED_REPEATS * weights.sum(), repeats, weights_above)
    return top + math.log(ceiling), 1 / np.minimum(weights / ceiling, 1).mean()


def _run(
    target: Target,
    mixture: Mixture,
    pilot: Pool,
    ceiling: float,
    cost: float,
    goal: Goal,
    rng: np.random.Generator,
) -> tuple[Chains | None, Pool]:
    """The chains, unless they are too sticky, and every proposal made for them."""
    needed = goal.chains * (BURN_IN + goal.length)
    pools: list[Pool] = []
    survivors = np.empty(0, np.intp)
    made = 0
    while (missing := needed - len(survivors)) > 0:
        if made > 2 * cost * needed:
            return None, Pool.join(pools)
        pools.append(_propose(target, mixture, rng, int(1.03 * cost * missing) + 20))
        excess = pools[-1].log_weights - ceiling
        kept = np.flatnonzero(excess > -rng.standard_exponential(len(excess)))
        survivors, made = np.concatenate([survivors, made + kept]), made + len(excess)
    pool = Pool.join(pools)

    # The starts are the pilot's most remote possible points: far more dispersed than the posterior.
    remoteness = np.where(pilot.values > -np.inf, pilot.log_weights - pilot.values, -np.inf)
    starts = pilot[np.argsort(remoteness)[-goal.chains :]]
    candidates = Pool.join([pool[survivors[:needed]], starts])
    order = np.column_stack(
        [needed + np.arange(goal.chains), np.arange(needed).reshape(goal.chains, -1)]
    )
    excesses = np.maximum(candidates.log_weights - ceiling, 0)
    states = np.array([row[_metropolis(excesses[row], rng)] for row in order])[:, -goal.length :]
    repeats = np.bincount(states.ravel())
    ties = 1 - np.count_nonzero(repeats) / goal.total
    if ties > MOST_TIES or repeats.max() > max(16, goal.total / 250):
        return None, pool
    return judge(candidates.points[states], candidates.values[states]), pool


def _metropolis(excesses: Array, rng: np.random.Generator) -> IntArray:
    """Which candidate the chain holds at each step, given their log weights above the ceiling."""
    thresholds = (excesses + rng.standard_exponential(len(excesses))).tolist()
    states, free_from = np.arange(len(excesses)), 0
    for held in np.flatnonzero(excesses).tolist():
        if held >= free_from:
            free_from = held + 1
            while free_from < len(states) and thresholds[free_from] < excesses[held]:
                free_from += 1
            states[held:free_from] = held
    return states


def _fitting_sample(pool: Pool, rng: np.random.Generator) -> tuple[Array, Array, float]:
    """Points, weights and their effective number. Degenerate weights are flattened."""
    pool = pool[np.flatnonzero(pool.log_weights > -np.inf)]
    log_weights = pool.log_weights - pool.log_weights.max()
    least = min(20 + 4 * pool.points.shape[1], len(log_weights) / 2)
    while True:
        weights = np.exp(log_weights)
        weights /= weights.sum()
        if (ess := 1 / (weights @ weights)) >= least:
            break
        log_weights *= 0.7
    # Systematic resampling drops the points that would only slow the fit.
    edges = np.floor(MOST_FITTED_POINTS * weights.cumsum() + rng.random())
    copies = np.diff(edges, prepend=0)
    return pool.points[copies > 0], copies[copies > 0], ess

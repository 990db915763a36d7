"""Proves that a trace came from this model with its present data, as far as the trace allows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.traversal import graph_inputs

import modelcrit as mc
from modelcrit import traces
from modelcrit.arrays import Array, IntArray
from modelcrit.errors import listing
from modelcrit_pymc.bambi import edited_by_bambi
from modelcrit_pymc.evaluation.batch_graph import BatchGraph, is_random
from modelcrit_pymc.evaluation.operations import PYTENSOR_LOCK
from modelcrit_pymc.evaluation.rewrites import made_by
from modelcrit_pymc.snapshot import Snapshot, Unknown
from modelcrit_pymc.space import Space, run, total

NOT_ITS_TRACE = (
    "The trace is of another model, or the data changed after sampling. Give the model that was "
    "sampled, restore its data with pm.set_data, or sample again."
)
DRAWS_PER_CHAIN = 3


def check_data(trace: Any, snapshot: Snapshot) -> None:
    """Compares the data that the trace recorded with the model's."""
    recorded = {
        **(traces.group(trace, "constant_data") or {}),
        **(traces.group(trace, "observed_data") or {}),
    }
    for name, ours in snapshot.data.items():
        if name not in recorded:
            continue
        theirs = np.asarray(traces.aligned(recorded[name], snapshot.axes(name, np.ndim(ours))))
        rounding = 1e-6 if theirs.dtype == np.float32 else 0
        if np.squeeze(theirs).shape != np.squeeze(ours).shape:
            difference = f"has shape {theirs.shape} in the trace and {np.shape(ours)} in the model"
        elif (
            same := np.isclose(theirs.ravel(), np.ravel(ours), rounding, 0, equal_nan=True)
        ).all():
            continue
        else:
            i = int(same.argmin())
            then, now = theirs.flat[i], np.ravel(ours)[i]
            difference = f"has {then} at position {i} in the trace and {now} in the model"
        raise mc.InputError(f"{name!r} {difference}. {NOT_ITS_TRACE}")


def check_draws(
    trace: Any, snapshot: Snapshot, draws: dict[Unknown, Array], like: Any, *, knows_bambi: bool
) -> tuple[str, ...]:
    """Recomputes at a few draws what the sampler stored. Returns a note if that proves too little."""
    chains, length = like.shape[:2]
    if not chains * length or not draws:
        return ()
    picked = np.linspace(0, length - 1, DRAWS_PER_CHAIN).astype(int)
    rows = (length * np.arange(chains)[:, None] + picked).ravel()
    stored = stored_density(trace, like)
    in_play = [*draws.values(), *snapshot.logps.values(), *([] if stored is None else [stored])]
    rounding = 1e-4 if any(x.dtype == "float32" for x in in_play) else 1e-8
    gap = None
    if stored is not None and np.isfinite(stored[rows]).all():
        some = [x[rows] for x in draws.values()]
        for stabilise in (False, True):  # the rewrites are slow, and seldom needed for a match
            if (gap := _density_gap(snapshot, some, stored[rows], rounding, stabilise)) == 0:
                return ()
    posterior = traces.group(trace, "posterior")
    if edited_by_bambi(posterior) and not knows_bambi:
        raise mc.InputError(
            "Bambi shifts the intercept after sampling, and no shift was found that makes this PyMC "
            "model give a log density stored in the trace. Give the bambi.Model that was fitted: "
            "from_pymc(trace, model), not model.backend.model."
        )
    if gap is not None:
        raise mc.InputError(
            f"The model's log density differs by {gap:.3g} from the one stored with the draws. "
            f"{_other_cause(trace, snapshot, like)}{NOT_ITS_TRACE}"
        )
    _check_observed_names(trace, snapshot)
    _check_derived(trace, snapshot, draws, rows, rounding)
    return (
        "The trace holds no log density, so a change to the model since sampling is seen only if it "
        "moves the posterior.",
    )


def _other_cause(trace: Any, snapshot: Snapshot, like: Any) -> str:
    """What else, in this trace, could make the densities differ."""
    read = {unknown.name for unknown in snapshot.unknowns}
    if absent := [rv.name for rv in snapshot.model.free_RVs if rv.name not in read]:
        return f"If var_names= dropped {listing(absent)}, sample again without it. Otherwise: "
    if any(made_by(rv, MinibatchRandomVariable) for rv in snapshot.model.observed_RVs):
        return "Check total_size=, and give MCMC all the rows, not minibatches. Otherwise: "
    sizes = traces.group(trace, "sample_stats").sizes
    if (sizes.get("chain", 1), sizes["draw"]) != like.shape[:2]:
        return "If you cut and renumbered the posterior, do the same to sample_stats. Otherwise: "
    return ""


def stored_density(trace: Any, like: Any) -> Array | None:
    """The joint log density that the sampler recorded for each draw, chain after chain."""
    stored = traces.statistic(trace, ("lp", "logp"), like)
    if stored is None or stored.dtype.kind != "f" or not stored.size:
        return None
    # In a compound step only the last method records the density, and zeros stand in for the others.
    stored = stored.reshape(like.shape[0] * like.shape[1], -1)[:, -1]
    return stored if stored.any() else None


def density_terms(snapshot: Snapshot, stabilise: bool = True) -> Callable[[Sequence[Array]], Array]:
    """From each unknown's draws to the (draw, term) parts of the density that PyMC samples."""
    space = Space(snapshot.unknowns)
    parts = [*snapshot.logps.values(), *(u.logp for u in space.unknowns)]
    parts += [u.log_jacobian for u in space.unknowns if u.sampled_transformed]
    with PYTENSOR_LOCK:
        program = BatchGraph(
            [*space.values, *space.free], [total([part]) for part in parts], stabilise=stabilise
        )

    def terms(draws: Sequence[Array]) -> Array:
        theta = _theta(draws)
        return run(program, np.concatenate([theta, space.to_free(theta)], axis=1))

    return terms


def _density_gap(
    snapshot: Snapshot, draws: Sequence[Array], stored: Array, rounding: float, stabilise: bool
) -> float | None:
    """How far the joint log density is from the stored one: 0 if they agree, None if it is lost."""
    density = density_terms(snapshot, stabilise)
    terms = density(draws)
    with np.errstate(invalid="ignore"):
        ours = terms.sum(axis=1)
        gaps = np.minimum(abs(ours - stored), abs(ours + stored))  # NumPyro stores the negative
        slack = rounding * (10 + abs(terms).sum(axis=1))
        # Near a bound, such as a probability of 1 - 1e-14, a draw's last digit moves the density.
        for way in (-np.inf, np.inf):
            nudged = [np.nextafter(x, way) if x.dtype.kind == "f" else x for x in draws]
            slack += np.nan_to_num(abs(density(nudged) - terms), posinf=0).sum(axis=1)
        agrees = gaps < slack
    # A draw that was rounded onto a bound has lost its density, so one match vouches for its chain.
    unproved = np.repeat(~agrees.reshape(-1, DRAWS_PER_CHAIN).any(axis=1), DRAWS_PER_CHAIN)
    if unproved.any():
        unproved &= ~np.isinf(Space(snapshot.unknowns).to_free(_theta(draws))).any(axis=1)
    if unproved.any():
        return float(np.nan_to_num(gaps[unproved], nan=np.inf, posinf=np.inf).min())
    return 0 if agrees.any() else None


def _theta(draws: Sequence[Array]) -> Array:
    return np.concatenate([values.reshape(len(values), -1) for values in draws], axis=1)


def _check_observed_names(trace: Any, snapshot: Snapshot) -> None:
    """Looks for data that only one side has. PyMC may not record data given as an expression."""
    recorded, model = traces.group(trace, "observed_data"), snapshot.model
    if recorded is None:
        return
    plain = {rv.name for rv in model.observed_RVs if model.rvs_to_values[rv].owner is None}
    for names, side in (
        (set(recorded) - set(snapshot.data), "trace"),
        (plain - set(recorded), "model"),
    ):
        if names:
            raise mc.InputError(
                f"Only the {side} observes {listing(sorted(names))}. {NOT_ITS_TRACE}"
            )


def _check_derived(
    trace: Any, snapshot: Snapshot, draws: dict[Unknown, Array], rows: IntArray, rounding: float
) -> None:
    """Compares stored Deterministics and log-likelihoods, and looks for another model's variables."""
    posterior, model = traces.group(trace, "posterior"), snapshot.model
    foreign = [
        n for n in posterior.data_vars if n not in model.named_vars and not str(n).endswith("__")
    ]
    if foreign:
        raise mc.InputError(
            f"The trace has {listing(foreign)}, which the model lacks. Drop them if you added them "
            f"yourself. Otherwise: {NOT_ITS_TRACE}"
        )
    names = [d.name for d in model.deterministics if d.name in posterior]
    with PYTENSOR_LOCK:
        graphs = snapshot.closed([snapshot.variable(name) for name in names])
    pairs = [(posterior[name], graph) for name, graph in zip(names, graphs, strict=True)]
    loglik = traces.group(trace, "log_likelihood") or {}
    pairs += [(loglik[name], graph) for name, graph in snapshot.logps.items() if name in loglik]
    absent = set(snapshot.point) - {unknown.value for unknown in draws}
    pairs = [
        (a, g) for a, g in pairs if not is_random([g]) and absent.isdisjoint(graph_inputs([g]))
    ]
    if not pairs:
        return
    program = BatchGraph([u.value for u in draws], [graph for _, graph in pairs])
    for (array, _), ours in zip(
        pairs, program(*[values[rows] for values in draws.values()]), strict=True
    ):
        array = traces.aligned(
            traces.by_chain_and_draw(array), snapshot.axes(array.name, array.ndim - 2)
        )
        if array.shape[:2] != (posterior.sizes.get("chain", 1), posterior.sizes["draw"]):
            continue
        theirs = np.stack([array[divmod(row, array.shape[1])] for row in rows])
        slack = 1e-4 if theirs.dtype == np.float32 else max(rounding, 1e-6)
        if theirs.shape != ours.shape or not np.allclose(
            theirs, ours, slack, slack, equal_nan=True
        ):
            raise mc.InputError(
                f"The model does not reproduce the trace's values for {array.name!r}. {NOT_ITS_TRACE}"
            )

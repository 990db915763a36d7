"""The one description of each type, which both the text and the HTML renderer draw."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from modelcrit.analysis.base import Analysis
from modelcrit.comparison.result import Comparison
from modelcrit.comparison.standing import FEW_OBSERVATIONS, SMALL_DIFFERENCE
from modelcrit.comparison.weights import WEIGHTINGS
from modelcrit.criteria.refitted import CrossValidation, KFold
from modelcrit.criteria.results import DIC, LOO, CriteriaTable, Criterion
from modelcrit.display.influence import BANDS, bands
from modelcrit.display.numbers import Rounding
from modelcrit.display.report import Column, Grid, Remark, Report
from modelcrit.display.table import Table
from modelcrit.display.verdict import verdict
from modelcrit.errors import count, listing

Blocks = Iterator[Grid | Remark]

_ERRORS = ("sd", "se", "standard_error")
_IN_UNITS = re.compile(r"estimate|mean|median|mode|sd|se|standard_error|lower|upper|q[\d.]+|.*%")
_PLACES = {"r_hat": 3, "pareto_k": 2, "elpd": 2, "p": 2, "difference": 2, "mcse": 3, "ess": 0}


@singledispatch
def describe(subject: object, rounding: Rounding) -> Report:
    """How to show a `Presentable`. This never starts any work."""
    return Report(type(subject).__name__)


@describe.register
def _table(table: Table, rounding: Rounding) -> Report:
    return Report(table.title, list(_table_blocks(table, rounding)))


def _table_blocks(table: Table, rounding: Rounding) -> Blocks:
    shown = {name: values[: table.shown] for name, values in table.columns.items()}
    names = [str(row) for row in table.rows[: table.shown]]
    errors = next((shown[name] for name in _ERRORS if name in shown), np.full(len(names), np.nan))
    if {"lower", "upper"} <= set(shown):
        with np.errstate(all="ignore"):
            errors = np.where(errors > 0, errors, (shown["upper"] - shown["lower"]) / 4)
    columns = [Column(table.row_header, names, numeric=False)]
    for name, values in shown.items():
        places = _PLACES.get(name if name in _PLACES else re.sub(r"^(elpd|ess)[ _].*", r"\1", name))
        if values.dtype.kind == "b":
            cells = ["yes" if value else "no" for value in values]
        elif values.dtype.kind != "f":
            cells = [str(value) for value in values]
        elif places is not None:
            cells = [rounding.fixed(value, places) for value in values]
        elif _IN_UNITS.fullmatch(name):
            cells = [rounding.beside(*pair) for pair in zip(values, errors, strict=True)]
        else:
            cells = [rounding.significant(value) for value in values]
        if name != "unit" or cells != names:  # positions add nothing where they are the labels
            columns.append(Column(name, cells, numeric=values.dtype.kind in "fiu"))
    if names:
        yield Grid(columns)
    if hidden := len(table) - len(names):
        yield Remark(f"... and {hidden:,} more; see .head(n) or .to_dataframe().", "note")
    yield from (Remark(note, "note") for note in table.notes)


@describe.register
def _criterion(result: Criterion, rounding: Rounding) -> Report:
    blocks = [_criteria_grid([result], rounding), *_findings([result])]
    if result.available:
        blocks += _parts(result, rounding)
    return Report(f"{result.title} of {_subject(result)}", blocks + _notes([result]))


@describe.register
def _criteria(table: CriteriaTable, rounding: Rounding) -> Report:
    results = table.results
    if not results:
        return Report("No criteria")
    subject = _subject(max(results, key=lambda result: result.n_draws))
    return Report(f"Criteria of {subject}", list(_criteria_blocks(results, rounding)))


def _subject(result: Criterion) -> str:
    facts = [count(result.n_obs, "observation")] * bool(result.n_obs)
    facts += [count(result.n_draws, "draw")] * bool(result.n_draws)
    facts += [f"prior: {result.prior}"] * bool(result.prior)
    return (result.model or "a model") + f" ({', '.join(facts)})" * bool(facts)


def _criteria_blocks(results: Sequence[Criterion], rounding: Rounding) -> Blocks:
    yield _criteria_grid(results, rounding)
    yield from _findings(results)
    yield from _notes(results)


def _marked(name: str, result: Criterion) -> str:
    return name if result.reliable or not result.available else f"{name} (!)"


def _scores(results: Sequence[Criterion], rounding: Rounding) -> dict[str, list[str]]:
    """The columns that every table of criteria has, without those that are all undefined."""
    errors = [result.se for result in results]
    columns = {
        "estimate": [
            rounding.significant(result.estimate) if result.name == "rmse" else cell
            for result, cell in zip(
                results, rounding.scores(map(float, results), errors), strict=True
            )
        ]
    }
    penalties = [result.p_eff for result in results]
    if not np.isnan(errors).all():
        columns["se"] = rounding.scores(errors, errors)
    if not np.isnan(penalties).all():
        counted = all(not result.n_draws and not result.p_eff % 1 > 0 for result in results)
        columns["p_eff"] = [rounding.fixed(p, 0 if counted else 1) for p in penalties]
    elpd = [math.nan if result.name == "rmse" else result.elpd for result in results]
    if not np.isnan(elpd).all():
        columns["elpd"] = rounding.scores(elpd, [se / 2 for se in errors])
    return columns


def _grid(header: str, named: dict[str, Criterion], columns: dict[str, list[str]]) -> Grid:
    names = Column(header, [_marked(name, result) for name, result in named.items()], False)
    flagged = {i for i, result in enumerate(named.values()) if not result.reliable}
    return Grid([names, *(Column(*column) for column in columns.items())], flagged)


def _criteria_grid(results: Sequence[Criterion], rounding: Rounding) -> Grid:
    columns = _scores(results, rounding)
    if "se" in columns:
        halves = [result.se / 2 for result in results]
        columns["se_elpd"] = rounding.scores(halves, halves)
    return _grid("lower is better", {result.title: result for result in results}, columns)


def _findings(results: Sequence[Criterion], names: Sequence[str] = ()) -> list[Remark]:
    """Each doubt once, after the names of all the results that share it."""
    holders: dict[tuple[bool, str], list[str]] = {}
    for name, result in zip(names or [result.title for result in results], results, strict=True):
        for doubt in result.doubts:
            holders.setdefault((result.available, doubt), []).append(name)
    return [
        Remark(
            f"{'(!) UNRELIABLE' if scored else 'UNAVAILABLE'}, {listing(who, 10)}: {doubt}", "doubt"
        )
        for (scored, doubt), who in holders.items()
    ]


def _notes(results: Sequence[Criterion]) -> list[Remark]:
    notes = dict.fromkeys(note for result in results for note in result.notes)
    return [Remark(note, "note") for note in notes]


def _parts(result: Criterion, rounding: Rounding) -> Blocks:
    """What is particular to each criterion."""
    if isinstance(result, DIC):
        parts = rounding.scores([result.mean_deviance, result.deviance_at_mean], [])
        yield Remark("The mean deviance is {}, and the deviance at the mean {}.".format(*parts))
    if isinstance(result, LOO):
        yield _pareto_bands(result, rounding)
    if isinstance(result, CrossValidation):
        methods = sorted(set(result.method.tolist()))
        members = [result.method == method for method in methods]
        yield Grid(
            [
                Column("obtained by", methods, numeric=False),
                Column("observations", [f"{m.sum():,}" for m in members]),
                Column("unresolved", [f"{(m & ~result.resolved).sum():,}" for m in members]),
            ]
        )
        yield Remark(f"It rests on {count(result.n_refits, 'refit')}.")
    if isinstance(result, KFold) and len(result.folds):
        sizes = np.bincount(result.folds)
        span = " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()}))
        yield Remark(f"There are {len(sizes):,} folds of size {span}.")
    if isinstance(result, LOO | CrossValidation) and math.isfinite(result.mcse):
        yield Remark(
            f"The Monte Carlo error of elpd is {rounding.score(result.mcse, result.mcse)}."
        )


def _pareto_bands(result: LOO, rounding: Rounding) -> Grid | Remark:
    band, limit = bands(result), f"{result.k_threshold:.2f}"
    if not band.any():
        return Remark(f"Every Pareto k is good (below {limit}).")
    ranges = (f"below {limit}", f"{limit} to 1", "1 or more", "any")
    present = np.flatnonzero(np.bincount(band))
    return Grid(
        [
            Column("band", [BANDS[b] for b in present], numeric=False),
            Column("Pareto k", [ranges[b] for b in present], numeric=False),
            Column("observations", [f"{np.count_nonzero(band == b):,}" for b in present]),
            Column("lowest ESS", [rounding.fixed(result.ess[band == b].min(), 0) for b in present]),
        ],
        flagged=np.flatnonzero(present).tolist(),
    )


@describe.register
def _analysis(analysis: Analysis, rounding: Rounding) -> Report:
    cached: dict[str, Any] = vars(analysis)
    blocks: list[Grid | Remark] = []
    if "summary" in cached:
        blocks += _table_blocks(cached["summary"], rounding)
    computed = analysis.computed()
    if computed:
        blocks += _criteria_blocks(list(computed.values()), rounding)
    waiting = [f".{name}" for name in ("summary", *analysis.CRITERIA) if name not in cached]
    if waiting:
        blocks.append(Remark(f"Computed on first use: {', '.join(waiting)}", "note"))
    return Report(f"{type(analysis).__name__} of {analysis.name}", blocks)


@describe.register
def _comparison(comparison: Comparison, rounding: Rounding) -> Report:
    rows, results = list(comparison.values()), list(comparison.results.values())
    scores = _scores(results, rounding)
    columns = {comparison.title: scores.pop("estimate")} | scores
    elpd = columns.pop("elpd", None)
    deltas, errors = [row.delta for row in rows], [row.se_delta for row in rows]
    columns["delta"] = rounding.scores(deltas, errors)
    if comparison.criterion == "rmse":
        columns["delta"] = [rounding.significant(delta) for delta in deltas]
    unsound = [row.few_observations or row.small_difference for row in rows]
    if not np.isnan(errors).all():
        columns["se_delta"] = rounding.scores(errors, errors)
        columns["p_worse"] = [
            "~" * rough + rounding.fixed(row.p_worse, 2)
            for row, rough in zip(rows, unsound, strict=True)
        ]
    columns["weight"] = [rounding.fixed(row.weight, 2) for row in rows]
    if elpd:
        columns["elpd"] = elpd
    blocks = [
        _grid("model", dict(comparison.results), columns),
        Remark(verdict(comparison, rounding), "verdict"),
        *_findings(results, list(comparison)),
    ]
    causes = [f"there are fewer than {FEW_OBSERVATIONS} observations"] * any(
        row.few_observations for row in rows
    ) + [f"delta is below {SMALL_DIFFERENCE}"] * any(row.small_difference for row in rows)
    if causes:
        blocks.append(Remark(f"~ p_worse is unsound when {', or when '.join(causes)}.", "note"))
    blocks += (Remark(note, "note") for note in comparison.notes)
    size = f", {count(results[0].n_obs, 'observation')}" * bool(results[0].n_obs)
    weighting = WEIGHTINGS[comparison.weighting]
    return Report(f"{comparison.title} (lower is better){size}, {weighting} weights", blocks)

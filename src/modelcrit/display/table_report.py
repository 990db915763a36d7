"""How a `Table` is shown. A column's name decides how it is rounded."""

import re

import numpy as np

from modelcrit.display.numbers import Rounding
from modelcrit.display.report import Block, Column, Grid, Remark, Report
from modelcrit.display.table import Table

_ERRORS = ("sd", "se", "standard_error")
_IN_UNITS = re.compile(r"estimate|mean|median|mode|sd|se|standard_error|lower|upper|q[\d.]+|.*%")
_PLACES = {"r_hat": 3, "pareto_k": 2, "elpd": 2, "p": 2, "difference": 2, "mcse": 3, "ess": 0}


def describe_table(table: Table, rounding: Rounding) -> Report:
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
    blocks: list[Block] = [Grid(columns)] if names else []
    if hidden := len(table) - len(names):
        blocks.append(Remark(f"... and {hidden:,} more; see .head(n) or .to_dataframe().", "note"))
    return Report(table.title, blocks + [Remark(note, "note") for note in table.notes])

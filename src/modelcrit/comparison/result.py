"""The ranked table that `compare` returns."""

from collections.abc import Iterator, Mapping

import attrs

from modelcrit.comparison.entries import Entry
from modelcrit.comparison.standing import Standing
from modelcrit.criteria.results import TITLES, Criterion
from modelcrit.display.presentable import Presentable
from modelcrit.errors import listing


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class Comparison(Presentable, Mapping[str, Standing]):
    """Models by name, best first: `comparison["normal"].delta`.

    Attributes:
        criterion, weighting: Their names, in lower case.
        rows: Each model's standing.
        results: Each model's criterion.
        entries: What was given for each model.
        notes: What could not be checked about the data.
    """

    criterion: str
    weighting: str
    rows: Mapping[str, Standing]
    results: Mapping[str, Criterion]
    entries: Mapping[str, Entry]
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Standing:
        if str(name) not in self.rows:
            raise KeyError(f"There is no model {name!r}; there are {listing(list(self), 20)}.")
        return self.rows[str(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def title(self) -> str:
        """The criterion's name, as printed."""
        return TITLES[self.criterion]

    @property
    def best(self) -> str:
        """The name of the model with the lowest score."""
        return next(iter(self.rows))

    @property
    def weights(self) -> dict[str, float]:
        """Each model's share in an average of their predictions."""
        return {name: row.weight for name, row in self.rows.items()}

    @property
    def reliable(self) -> bool:
        """Whether every score that was ranked passed its checks."""
        return all(row.reliable for row in self.rows.values() if row.available)

    @property
    def verdict(self) -> str:
        """Which model leads, whether the lead is larger than its uncertainty, and what to do."""
        from modelcrit.display.numbers import Rounding
        from modelcrit.display.verdict import verdict

        return verdict(self, Rounding())

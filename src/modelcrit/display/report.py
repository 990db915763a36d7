"""What is to be shown, apart from how: both renderers draw a `Report`."""

from collections.abc import Collection, Sequence

import attrs


@attrs.frozen
class Column:
    header: str
    cells: Sequence[str]
    numeric: bool = True


@attrs.frozen
class Grid:
    """Formatted cells. The first column names the rows; `flagged` rows are in doubt."""

    columns: Sequence[Column]
    flagged: Collection[int] = ()


@attrs.frozen
class Remark:
    """A paragraph. Its tone is "plain", "verdict", "doubt" or "note"."""

    text: str
    tone: str = "plain"


@attrs.frozen(repr=False)
class Report:
    """A result ready to show, as text in a terminal and as HTML in a notebook."""

    title: str
    blocks: Sequence[Grid | Remark] = ()

    def __repr__(self) -> str:
        from modelcrit.display.terminal import render

        return render(self)

    def _repr_html_(self) -> str:
        from modelcrit.display.notebook import render

        return render(self)


def printable(text: str) -> str:
    """Users' text with line breaks and control codes spelled out, so that it stays text."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)

"""The methods that every analysis, result and table shares."""

from typing import Any


class Presentable:
    """Prints as text or HTML, and converts to plain data. `display.reports` knows each type."""

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values."""
        raise NotImplementedError

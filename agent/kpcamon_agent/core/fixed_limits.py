"""Limits that a person has set on a reading, such as a maker's or a standard's. No training moves them."""

from kpcamon_agent.core.arrays import Part


class FixedLimit(Part, frozen=True):
    """The running machine must keep this column below the value, or else above it."""

    column: int
    value: float
    below: bool

    def written(self, names: list[str]) -> str:
        """As `--limit` takes it."""
        return f"{names[self.column]} {'<' if self.below else '>'} {self.value:g}"

"""A figure as plotly.js takes it, and the pieces that figures share."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kpcamon.reporting.names import cut, shortened

Json = dict[str, Any]

# The page's style sheet gives each a value for light and for dark.
BLUE, RED, ORANGE, GREEN, PURPLE, GREY, SLATE, INK, PALE = (
    f"var(--{name})" for name in ("blue", "red", "orange", "green", "purple", "grey", "slate", "ink", "pale")
)
PALETTE = (ORANGE, "#009e73", PURPLE, RED, "#56b4e9", "#a86f5f", "#e377c2", "#b5b820", INK, "#17becf")


@dataclass
class Figure:
    id: str
    title: str
    caption: str  # what it tells a reader who knows the plant and not the method
    views: dict[str, Json]  # of which the reader chooses one, if there are several
    chooser: str = ""
    height: int = 360
    wide: bool = False
    timed: bool = False  # its x values are places on the timeline, and it zooms with the others that are
    webgl: bool = False
    first: int = 0  # the view that it opens with


def view(data: list[Json], **layout: Any) -> Json:
    return {"data": data, "layout": layout}


def plain(text: str, longest: int = 40) -> str:
    """A user's text for plotly, which reads tags and entities in every label.

    It must also stay out of a hovertemplate, where %{...} means something.
    """
    return html.escape(cut(text, longest), quote=False)


def numbers(values: ArrayLike, digits: int = 4) -> list[float | None]:
    """Short in JSON, with null for NaN."""
    floats = np.asarray(values, dtype=float).tolist()
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in floats]


def axis(title: str, **more: Any) -> Json:
    return {"title": {"text": title}, **more}


def named_axis(names: list[str], longest: int = 22, **more: Any) -> Json:
    """Names at 0, 1, 2 and so on. As categories, `7` would be read as a number, and like names merged."""
    return {"tickvals": [*range(len(names))], "ticktext": [*map(plain, shortened(names, longest))], **more}


def dots(
    name: str, colour: str, points: np.ndarray, size: int = 5, opacity: float = 0.7, **more: Any
) -> Json:
    """Points (n, 2) or (n, 3)."""
    return {
        "type": "scatter3d" if points.shape[1] == 3 else "scatter",
        "mode": "markers",
        "name": name,
        **{letter: numbers(column, 5) for letter, column in zip("xyz", points.T, strict=False)},
        "marker": {"color": colour, "size": size / (points.shape[1] - 1), "opacity": opacity},
        **more,
    }


def pooled(figures: Json) -> Json:
    """The figures with each long list written once, in `pool`, and {"pooled": its index} in its places.

    Views of a figure, and figures along the timeline, share most of their numbers.
    """
    pool: dict[tuple[Any, ...], int] = {}

    def packed(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: packed(value) for key, value in item.items()}
        if isinstance(item, list) and item and isinstance(item[0], dict | list):
            return [packed(each) for each in item]
        if isinstance(item, list) and len(item) > 20:
            return {"pooled": pool.setdefault(tuple(item), len(pool))}
        return item

    return {"figures": packed(figures), "pool": [*pool]}

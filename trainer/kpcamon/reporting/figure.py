"""A figure as plotly.js takes it, and the pieces that figures share."""

import html
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Json = dict[str, Any]

# The page's style sheet gives each a value for light and for dark.
BLUE, RED, ORANGE, GREEN, PURPLE, GREY, SLATE, INK, PALE = (
    f"var(--{name})" for name in ("blue", "red", "orange", "green", "purple", "grey", "slate", "ink", "pale")
)
PALETTE = (ORANGE, "#009e73", PURPLE, RED, "#56b4e9", "#a86f5f", "#e377c2", "#b5b820", INK, "#17becf")
_WORD = re.compile(r"(?:[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[A-Z]|(?=\d))\d*[\W_]*|[\W_]+")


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
    return html.escape(_cut(text, longest), quote=False)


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


def _cut(text: str, longest: int) -> str:
    """Tag names differ most at their ends."""
    return f"{text[: longest // 3]}…{text[longest // 3 + 1 - longest :]}" if len(text) > longest else text


def shortened(names: Sequence[str], longest: int) -> list[str]:
    """A name that is too long loses the words that all share, and then the commonest that it can spare."""
    split = [_WORD.findall(name) for name in names]
    users: defaultdict[str, set[int]] = defaultdict(set)
    for number, words in enumerate(split):
        for word in words:
            users[word].add(number)

    def alike(words: list[str]) -> int:
        sets = sorted((users[word] for word in words if word), key=len)
        return len(set.intersection(*sets)) if sets else len(names) + 1

    def shorter(words: list[str]) -> str:
        twins = alike(words)
        for place in sorted(range(len(words)), key=lambda place: -len(users[words[place]])):
            if len(_joined(words)) <= longest and len(users[words[place]]) < max(len(names), 2):
                break
            if alike(fewer := [*words[:place], "", *words[place + 1 :]]) == twins:
                words = fewer
        return _joined(words)

    spared = [
        name if len(name) <= longest else shorter(words) for name, words in zip(names, split, strict=True)
    ]
    # One that would be cut into another's likeness stays too long.
    likes = Counter(_cut(name, longest) for name in spared)
    return [_cut(name, longest) if likes[_cut(name, longest)] == 1 else name for name in spared]


def _joined(words: list[str]) -> str:
    return re.sub(r"[\s._/:-]*…+", "…", "".join(word or "…" for word in words))

"""The figures of data quality: what became of the data, and which sensors have holes."""

from kpcamon.history.quality import Quality
from kpcamon.reporting.figure import BLUE, GREY, ORANGE, Figure, Json, axis, named_axis, numbers, plain, view
from kpcamon.text.wording import percent
from kpcamon.training.summary import Summary

_WORST = 12


def training_use(summary: Summary) -> Figure:
    steps = {
        "Learned as healthy": summary.learned_from,
        "Switched off": summary.off,
        "Excluded": summary.excluded,
        "Too few sensors": summary.stale,
        "Spikes": summary.spikes,
        "Set aside as abnormal": sum(each.steps for each in summary.set_aside),
    }
    steps["Faulty, worn or unused"] = summary.steps - sum(steps.values())
    shares = {name: number / summary.steps for name, number in steps.items() if number > 0}
    caption = (
        f"Of the {summary.steps:,} steps of the training history, the blue share was learned as healthy. "
        "Any other was kept out, so that it does not become normal."
    )
    bars = _bars(shares, "Share of steps", [BLUE, *[GREY] * (len(shares) - 1)])
    return Figure("training-use", "What training used", caption, {"": bars}, height=90 + 30 * len(shares))


def missing(histories: dict[str, Quality]) -> list[Figure]:
    worst = {
        name: dict(sorted(quality.missing.items(), key=lambda item: -item[1])[:_WORST])
        for name, quality in histories.items()
        if quality.missing
    }
    if not worst:
        return []
    views = {name: _bars(shares, f"{name}: readings missing", ORANGE) for name, shares in worst.items()}
    caption = "The sensors with most empty or bad readings. While one is missing, a fault in it goes unseen."
    height = 90 + 30 * max(map(len, worst.values()))
    return [Figure("missing", "Missing readings", caption, views, "In", height)]


def _bars(shares: dict[str, float], title: str, colour: str | list[str]) -> Json:
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": numbers([*shares.values()]),
        "text": [plain(percent(share)) for share in shares.values()],
        "hovertext": [plain(name, 80) for name in shares],
        "hoverinfo": "text",
        "marker": {"color": colour},
    }
    y = named_axis([*shares], autorange="reversed", showgrid=False)
    return view([trace], xaxis=axis(title, tickformat="~%"), yaxis=y, margin={"t": 5})

"""Put the verdict, figures and tables into one page, with all that it needs inside it."""

import base64
import hashlib
import json
from importlib.resources import files

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from kpcamon.history.quality import describe as quality_lines
from kpcamon.reporting import charts, learned, quality, tables, trajectory
from kpcamon.reporting.accuracy import predicted_against_true
from kpcamon.reporting.figure import Figure, pooled
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.verdict import Verdict
from kpcamon.text.wording import listed
from kpcamon.training.trained import TrainedModel
from kpcamon_agent import __version__
from kpcamon_agent.core.arrays import Floats

_ASSETS = files(__package__) / "assets"
_COLUMNS = 8  # whose readings are drawn


def render(model: TrainedModel, found: Findings | None, verdict: Verdict, names: list[str]) -> bytes:
    """`names` are those of the model's file and then the history's."""
    summary = model.summary
    qualities = ({"This history": found.quality} if found else {}) | {"Training": summary.quality}
    figures = _figures(model, found)
    figures["quality"] = [quality.training_use(summary), *quality.missing(qualities)]
    views = {figure.id: [*figure.views.values()] for some in figures.values() for figure in some}
    data = pooled(views) | {"episodes": tables.episodes(found) if found and len(found.episodes) else None}
    scripts = [get_plotlyjs(), _asset("figures.js"), _asset("episodes.js")]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string(_asset("page.html")).render(
        model=model,
        model_name=names[0],
        subject=listed(names[1:], 3) or names[0],
        period=_period(found),
        verdict=verdict,
        figures=figures,
        episodes=len(found.episodes) if found else 0,
        most_episodes=tables.MOST_EPISODES,
        runs=tables.runs(found) if found and len(found.outcomes) > 1 else None,
        run_count=len(found.outcomes) if found else 0,
        modes=tables.modes(summary.modes) if summary.modes else None,
        qualities={name: quality_lines(each) for name, each in qualities.items()},
        thinned=bool(found and found.sample.thinned),
        version=__version__,
        style=_asset("page.css"),
        # With no `<` in it, nothing in the data can end its script element.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )
    return page.encode(errors="replace")  # a file's name need not be Unicode


def _figures(model: TrainedModel, found: Findings | None) -> dict[str, list[Figure]]:
    """By the section of the page in which they stand."""
    core, summary = model.core, model.summary
    figures: dict[str, list[Figure]] = {name: [] for name in ("when", "why", "path", "prediction", "model")}
    if found:
        figures["when"] = [charts.control_charts(found)]
    if found and found.scored_steps:
        sample = found.sample.table()
        columns = _telling_columns(found, sample)
        space = learned.component_map(core)
        figures["why"] = [charts.readings(found, sample, columns)]
        figures["path"] = [
            *trajectory.paths(found, sample, space),
            *trajectory.parallel(found, sample, columns),
        ]
        figures["prediction"] = [charts.prediction(found, sample)] if core.target else []
        figures["prediction"] += trajectory.surface(found, sample, space)
    if summary.prediction:
        figures["prediction"].append(predicted_against_true(summary.prediction, found))
    figures["model"] = learned.figures(core, summary)
    return figures


def _telling_columns(found: Findings, sample: np.ndarray) -> list[int]:
    """Those most to blame for the alarms or, with none, those furthest from what was expected."""
    blame: Floats = found.episodes.blame
    if not blame.any():
        blame = np.abs(sample["residuals"]).mean(axis=0)
    return [int(column) for column in np.argsort(-blame, kind="stable")[:_COLUMNS]]


def _period(found: Findings | None) -> str:
    if not found or not found.timeline.timed:
        return ""
    timeline = found.timeline
    last = (timeline.firsts + timeline.ends - timeline.starts).max()
    return f"{timeline.when(timeline.firsts.min())} to {timeline.when(last)} UTC"


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")

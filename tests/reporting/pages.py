"""Make reports, through the command or from scores written by hand, and read them back."""

import base64
import gzip
import html
import json
import re
from itertools import chain
from types import SimpleNamespace

import polars as pl

from kpcamon.commands.cli import main
from kpcamon.evaluation.replay import open_for
from kpcamon.history.layout import Layout
from kpcamon.reporting.condition import condition_page
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.page import write

ROW = pl.int_range(pl.len())


class Written:
    def __init__(self, path):
        self.path, self.text = path, path.read_text("utf-8")
        self.level, verdict = re.search(
            r'id="verdict" class="card (\w+)">(.*?)</div>', self.text, re.S
        ).groups()
        self.verdict, self.headline = words(verdict), words(verdict.partition("</h1>")[0])
        data = gzip.decompress(base64.b64decode(re.search(r'id="data".*?>(.*?)</script>', self.text)[1]))
        pool = json.loads(data)["pool"]
        data = json.loads(data, object_hook=lambda item: pool[item["pooled"]] if "pooled" in item else item)
        self.figures, self.timeline, fields = data["figures"], data["timeline"], data["entries"]["fields"]
        self.entries = [
            SimpleNamespace(**dict(zip(fields, row, strict=True))) for row in data["entries"]["rows"]
        ]

    def spans(self, title):
        """The places from and to which each entry of one kind lasts."""
        return sorted((entry.start, entry.end) for entry in self.entries if entry.title == title)


class Report(Written):
    def __init__(self, folder, model, *histories, options=()):
        """Each history is a path, or a frame that is saved as run1.csv, run2.csv and so on."""
        files = []
        for number, history in enumerate(histories, 1):
            if isinstance(history, pl.DataFrame):
                history.write_csv(history := folder / f"run{number}.csv")
            files.append(str(history))
        assert main(["report", str(model), *files, "-o", str(folder / "report.html"), *options]) == 0
        super().__init__(folder / "report.html")


def findings(scripts, size=10**9, timed=True, log=(), **layout):
    """Several scripts are the runs "1", "2" and so on."""
    core, frames = scripts[0].model, []
    for script in scripts:
        frame = pl.DataFrame(script.chunk.values, script.names, orient="row", nan_to_null=True)
        time = pl.Series((1e6 * script.chunk.times).astype(int)).cast(pl.Datetime("us"))
        wall = time.dt.replace_time_zone("UTC").dt.convert_time_zone(layout.get("timezone", "UTC"))
        frames.append(frame.with_columns(unit=script.chunk.run + 1, **{"time": wall} if timed else {}))
    layout = Layout(run="unit" if len(scripts) > 1 else None, **layout)
    stream = chain(*(script.stream(size) for script in scripts))
    return Findings(core, open_for(core, [pl.concat(frames)], layout), layout, stream, log)


def scripted(folder, model, *scripts, **how):
    path = folder / "report.html"
    write(condition_page(model, findings(scripts, **how), ["model.onnx", "history.csv"]), path)
    return Written(path)


def words(markup):
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup.replace("<wbr>", ""))).split())


def blank(frame, columns, where):
    return frame.with_columns(pl.when(~where).then(pl.col(column)).alias(column) for column in columns)

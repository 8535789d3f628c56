"""Make reports through the command, and read them back."""

import html
import json
import re

import polars as pl

from kpcamon.commands.cli import main

ROW = pl.int_range(pl.len())


class Report:
    def __init__(self, folder, model, *histories, options=()):
        """Each history is a path, or a frame that is saved as run1.csv, run2.csv and so on."""
        files = []
        for number, history in enumerate(histories, 1):
            if isinstance(history, pl.DataFrame):
                history.write_csv(history := folder / f"run{number}.csv")
            files.append(str(history))
        self.path = folder / "report.html"
        assert main(["report", str(model), *files, "-o", str(self.path), *options]) == 0
        self.text = self.path.read_text("utf-8")
        self.level, verdict = re.search(
            r'id="verdict" class="card (\w+)">(.*?)</div>', self.text, re.S
        ).groups()
        self.verdict = " ".join(html.unescape(re.sub("<.*?>", " ", verdict)).split())
        data = re.search(r'type="application/json">(.*?)</script>', self.text)[1]
        pool = json.loads(data)["pool"]
        data = json.loads(data, object_hook=lambda item: pool[item["pooled"]] if "pooled" in item else item)
        self.figures, self.episodes = data["figures"], data["episodes"]

    def stretches(self, name):
        """The (start, end) pairs of one kind in the strip above the control charts."""
        found = [trace["x"] for trace in self.figures["control"][0]["data"] if trace.get("name") == name]
        return [pair for x in found for pair in zip(x[::5], x[2::5], strict=True)]


def blank(frame, columns, where):
    return frame.with_columns(pl.when(~where).then(pl.col(column)).alias(column) for column in columns)

"""One asset's steps → its cases.

The ring holds what came before an alarm, and is then the case's write buffer. Until a case has half of its
share of the disk, every step is written. After that only the ring is, whenever the asset's state is saved, so
an alarm that stands for months wears the disk little.
"""

from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.formats.cases import (
    ALARM,
    SEVERITY,
    TIME,
    Case,
    CaseLayout,
    CaseSensor,
    Record,
    steps_of,
)
from kpcamon_agent.formats.logbook import Logbook
from kpcamon_agent.service.alarms import Causes
from kpcamon_agent.service.cases.book import Book, CaseFile
from kpcamon_agent.service.cases.recent import FEWEST_ROWS, Recent, rows_for
from kpcamon_agent.service.history.archive import Archive
from kpcamon_agent.service.history.writer import HistoryWriter
from kpcamon_agent.service.sisters import Sister
from kpcamon_agent.service.store import asset_key
from kpcamon_agent.throttle import log

STEPS_AFTER = 60


class Recorder:
    def __init__(self, name: str, model: Model, book: Book, archive: Archive, assets: int) -> None:
        self.name = name
        self._key = asset_key(name)
        self._model = model
        self._book = book
        self._assets = assets
        self.history = HistoryWriter(name, model, archive)
        self.sister: Sister | None = None  # it is shown every step
        self.ended: dict[int, float] = {}  # the end of each case that has ended since the last save
        self.case: Case | None = None
        self._file: CaseFile | None = None
        self._recent = Recent(len(model.columns), rows_for(len(model.columns), assets))
        self._unwritten = 0  # of the latest steps
        self._steps_left = STEPS_AFTER
        self._on_disk: tuple[Case | None, str] = None, ""  # the file's latest `Case` and layout
        self._failing = False
        if resumed := book.resume(name):
            self._file = resumed[0]
            self.case = resumed[1].case

    @property
    def open_case(self) -> tuple[int, float] | None:
        """Its number and start, while its alarm stands."""
        case = self.case
        file = self._file
        return (file.number, case.start) if case and file and self._in_alarm else None

    @property
    def _in_alarm(self) -> bool:
        return self.case is not None and self.case.end is None

    def share_with(self, assets: int) -> None:
        self._assets = assets
        columns = len(self._model.columns)
        if (size := rows_for(columns, assets)) != self._recent.size:
            self.flush()
            rows = self._recent.last(size)
            self._recent = Recent(columns, size)
            self._recent.add(rows)

    def use(self, model: Model) -> None:
        self.flush()
        self.history.use(model)
        if model.columns != self._model.columns:
            self._recent = Recent(len(model.columns), rows_for(len(model.columns), self._assets))
        self._model = model

    def add(self, rows: Floats) -> None:
        """Steps that neither begin nor end an alarm."""
        self.history.add(rows)
        if self.sister:
            self.sister.add(rows)
        if self.case and self.case.end is not None and len(rows) >= self._steps_left:
            last = rows[: self._steps_left]
            rows = rows[self._steps_left :]
            self._keep(last)
            self.finish()
        self._steps_left -= len(rows)
        self._keep(rows)

    def follow(self, rows: Floats, blame: Floats, alarms: list[Causes]) -> None:
        """Steps in or after an alarm, with their blame (T, C) and the causes of each alarm among them."""
        edges = (np.flatnonzero(rows[1:, ALARM] != rows[:-1, ALARM]) + 1).tolist() if len(rows) > 1 else []
        causes = iter(alarms)
        for start, stop in pairwise([0, *edges, len(rows)]):
            part = rows[start:stop]
            if part[0, ALARM]:
                self._note_alarm(part, blame[start:stop], next(causes))
            else:
                self.end(float(part[0, TIME]))
            self.add(part)

    def _note_alarm(self, rows: Floats, blame: Floats, causes: Causes) -> None:
        case = self.case if self.case and self._in_alarm else self._begin(float(rows[0, TIME]))
        if np.fmax.reduce(rows[:, SEVERITY]) > case.severity:
            step = int(np.nanargmax(rows[:, SEVERITY]))
            case.severity = float(rows[step, SEVERITY])
            worst = self._model.columns[blame[step].argmax()][0]
            if worst in causes.sensors:  # else the alarm was taken over, and the charts are still empty
                case.sensors = [worst, *(name for name in case.sensors if name != worst)]
        case.sensors = case.sensors + sorted(causes.sensors.difference(case.sensors))
        case.broken_limits = list(dict.fromkeys([*case.broken_limits, *causes.broken_limits]))

    def end(self, time: float | None = None) -> None:
        """The alarm is over: at this time, or else with the latest step."""
        if self.case and self._file and self._in_alarm:
            self.case.end = self._latest_time(self.case) if time is None else time
            self._steps_left = STEPS_AFTER
            self.ended[self._file.number] = self.case.end
            self.flush()

    def span_of(self, number: int) -> tuple[float, float] | None:
        """When one of this asset's cases began, and when it ended or else its latest step."""
        if self.case and self._file and self._file.number == number:
            case = self.case
        elif (file := self._book.find(self._key, number)) and (content := self._book.read(file)):
            case = content.case
        else:
            return None
        return case.start, self._latest_time(case) if case.end is None else case.end

    def _latest_time(self, case: Case) -> float:
        return float(self.rows()[-1:, TIME].max(initial=case.start))

    def note_verdicts(self, logbook: Logbook) -> None:
        self._book.note_verdicts(logbook)

    @property
    def cases_waiting(self) -> int:
        return self._book.waiting(self._key)

    def finish(self) -> None:
        self.flush()
        if self._file:
            self._book.close(self._file)
        self.case = self._file = None

    def set_aside(self) -> None:
        """The asset has left the config. Its case goes on if it comes back."""
        self.history.flush()
        self.flush()
        if self._file:
            self._book.set_aside(self._file)

    def rows(self) -> Floats:
        """The steps of the case and of the ring, back to where time last stepped back."""
        rows = self._recent.last(self._recent.size)
        if self._file and (content := self._book.read(self._file)):
            written = content.rows_with(self._model.column_names)
            if len(rows):
                written = written[: np.flatnonzero(written[:, TIME] < rows[0, TIME]).max(initial=-1) + 1]
            rows = np.concatenate([written, rows])
        return rows[np.flatnonzero(np.diff(rows[:, TIME]) <= 0).max(initial=-1) + 1 :]

    def flush(self, sync: bool = False, more: Floats | None = None) -> None:
        case = self.case
        file = self._file
        model = self._model
        if not case or not file or (not self._unwritten and more is None and case == self._on_disk[0]):
            return
        rows = self._recent.last(self._unwritten)
        case.left_out += self._unwritten - len(rows)
        self._unwritten = len(rows)
        rows = rows if more is None else np.concatenate([rows, more])
        room = self._book.share * 15 // 16  # the rest is for the records that describe the steps
        if file.size + rows.nbytes > room:
            case.left_out += self._book.shorten(file)
        if (excess := len(rows) - max(self._book.share // 4 // (8 * rows.shape[1]), 1)) > 0:
            rows = rows[excess:]
            case.left_out = case.left_out + excess
        records: list[Record] = [] if file.size and case == self._on_disk[0] else [case]
        if not file.size or model.id != self._on_disk[1]:
            sensors = [CaseSensor(each.name, list(each.columns), list(each.states)) for each in model.sensors]
            records.append(CaseLayout(model.id, sensors))
        records += [steps_of(model.id, rows)] if len(rows) else []
        self._failing = not self._book.append(file, records, sync)
        if not self._failing:
            self._unwritten = 0
            self._on_disk = (replace(case), model.id)

    def _begin(self, start: float) -> Case:
        self.finish()
        self.case = Case(asset=self.name, start=start)
        self._file = self._book.begin(self.name)
        log.info("%s: case %d opened", self.name, self._file.number)
        self._unwritten = min(max(self._unwritten, FEWEST_ROWS), self._recent.count)
        self.flush()
        return self.case

    def _keep(self, rows: Floats) -> None:
        file = self._file
        direct = False
        if file and self._unwritten + len(rows) > self._recent.size and not self._failing:
            ended = self.case is not None and self.case.end is not None
            if ended or file.size + rows.nbytes < self._book.share // 2:
                self.flush(more=rows)
                direct = not self._failing
        self._recent.add(rows)
        self._unwritten += 0 if direct else len(rows)

"""Train on the healthy pump, stream a fault to the real agent, give verdicts, retrain, and fail again."""

import json
import shutil
import signal
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from rich.console import Console
from rich.live import Live

import kpcamon
from kpcamon.demo import stack
from kpcamon.demo.machine import FAULT_ROWS, FAULT_SENSOR, SENSORS, simulate
from kpcamon.demo.view import View, blame
from kpcamon.publish.sender import BrokerSender
from kpcamon_agent.config.schema import Mqtt

# A row is a minute of the pump's life. Every run shows the same rows, only faster or slower.
PERIOD = 60.0
HISTORY_ROWS = 2 * 24 * 60
HEALTHY_ROWS = 200
REPAIRED_AT = HEALTHY_ROWS + FAULT_ROWS
ACCEPTED_AT = REPAIRED_AT + 80
RETRAINED_AT = ACCEPTED_AT + 80
WORN_AGAIN_AT = RETRAINED_AT + 80
ROWS = WORN_AGAIN_AT + FAULT_ROWS // 2
ROUGHER = 0.5  # mm/s
FRAME_SECONDS = 0.1


def show(duration: float) -> int:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    with ExitStack() as cleanup:
        # A plain SIGTERM would skip the clean-up and leave the agent running.
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        cleanup.callback(signal.signal, signal.SIGTERM, previous)
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="kpcamon-demo-"))).resolve()
        model = folder / "pump.onnx"
        console.print(f"Training on two days of a simulated healthy pump with {len(SENSORS)} sensors...")
        history, life = _pump()
        history.write_csv(folder / "history.csv")
        kpcamon.train(history).save(model)

        url = cleanup.enter_context(stack.broker())
        agent = cleanup.enter_context(stack.agent(model, url))
        sender = cleanup.enter_context(BrokerSender(Mqtt(url=url)))
        console.print(f"The agent has the {model.stat().st_size // 1024} KiB model and listens to {url}.")
        console.print(f"Metrics: {agent.url}")
        live = (
            cleanup.enter_context(Live(console=console, auto_refresh=False)) if console.is_terminal else None
        )
        view = View(console, live)

        def stream(first: int, last: int, truth: str) -> stack.Scrape:
            return _stream(life[first:last], duration / ROWS, sender, agent, view, truth)

        def type_in(line: str) -> None:
            console.print(f"$ {line}", style="bold")
            console.print(agent.command(*line.split()))

        before = stream(0, HEALTHY_ROWS, "the pump is sound")
        console.print(f"minute {HEALTHY_ROWS}: a bearing starts to wear; the agent is not told")
        worn = stream(HEALTHY_ROWS, REPAIRED_AT, "its bearing is wearing")
        console.print(f"minute {REPAIRED_AT}: a new bearing is fitted, which is sound but a little rougher")
        stream(REPAIRED_AT, ACCEPTED_AT, "it has a new bearing")

        console.print(f"minute {ACCEPTED_AT}: the engineer names the fault, and accepts the new normal")
        type_in("kpcamon-agent cases --config agent.yaml")
        type_in("kpcamon-agent close --config agent.yaml pump 1 --fault bearing")
        type_in("kpcamon-agent accept --config agent.yaml pump --yes")
        stream(ACCEPTED_AT, RETRAINED_AT, "it has a new bearing")

        console.print(f"minute {RETRAINED_AT}: a new model learns from what the agent saw and was told")
        type_in("kpcamon-agent export --config agent.yaml -o export")
        type_in("kpcamon retrain export history.csv -o models")
        agent.reload(kpcamon.load(shutil.copy(folder / "models/pump.onnx", model)).id)
        console.print("The agent has reloaded, and has the new model.")
        retrained = stream(RETRAINED_AT, WORN_AGAIN_AT, "it has a new bearing")
        console.print(f"minute {WORN_AGAIN_AT}: the new bearing starts to wear too")
        worn_again = stream(WORN_AGAIN_AT, ROWS, "its new bearing is wearing")
    passed, said = verdict(before, worn, retrained, worn_again)
    console.print(said)
    return 0 if passed else 1


def verdict(
    before: stack.Scrape, worn: stack.Scrape, retrained: stack.Scrape, worn_again: stack.Scrape
) -> tuple[bool, str]:
    """Judge the agent by its metrics at the end of each part of the story."""
    if before.value("alarms_total"):
        return False, "The demo failed: an alarm was raised while the pump was healthy."
    if not worn.value("alarm"):
        return False, f"The demo failed: the fault in {FAULT_SENSOR} raised no lasting alarm."
    if retrained.value("alarm"):
        return False, "The demo failed: the new model is in alarm on the mended pump."
    if not worn_again.value("alarm"):
        return False, "The demo failed: the new model missed the second fault."
    return True, (
        f"No false alarm, and the fault was caught: {blame(worn)}. "
        "The new model was quiet on the new normal, and caught the next fault too."
    )


def _pump() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Its history, and the life that follows it and ends now."""
    start = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(seconds=ROWS * PERIOD)
    history_start = start - timedelta(seconds=HISTORY_ROWS * PERIOD)
    history = simulate(HISTORY_ROWS, seed=1, period=PERIOD, start=history_start)
    worn = simulate(REPAIRED_AT, seed=2, period=PERIOD, start=start, fault_from=HEALTHY_ROWS)
    mended = simulate(ROWS, seed=2, period=PERIOD, start=start, fault_from=WORN_AGAIN_AT)[REPAIRED_AT:]
    life = pl.concat([worn, mended.with_columns(pl.col(FAULT_SENSOR) + ROUGHER)])
    return history, life.with_row_index("minute")


def _stream(
    rows: pl.DataFrame, pause: float, sender: BrokerSender, agent: stack.AgentProcess, view: View, truth: str
) -> stack.Scrape:
    """Send a row every `pause` seconds, and return the metrics once the agent has scored the last."""
    began = next_frame = time.monotonic()
    for sent, row in enumerate(rows.iter_rows(named=True), 1):
        minute, when = row.pop("minute"), row.pop("time")
        sender.send(stack.TOPIC, json.dumps({"time": when.isoformat(), **row}).encode())
        sender.wait_until(began + sent * pause)
        if time.monotonic() >= next_frame:
            view.show(agent.scrape(), minute, row, truth)
            next_frame = time.monotonic() + FRAME_SECONDS
    sender.flush()
    page = agent.scrape(lambda page: page.value("last_window_timestamp_seconds") == when.timestamp())
    view.show(page, minute, row, truth)
    return page

"""Ten million messages through the real agent, with broker restarts and reloads. Run from the checkout."""

import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks import datasets, traffic
from benchmarks.table import Row, main
from benchmarks.traffic import CannedTraffic, packet
from tests.support.agent import Agent
from tests.support.broker import Broker

OBJECT_ASSETS, STEPS_PER_ROUND = 47, 100
RELOAD_EVERY, RESTART_EVERY = 5, 10  # rounds


def rows(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = traffic.default_model(folder)
        assets = [
            {"model": model, "topic": "objects/{asset}"},
            {"name": "values", "model": model, "topic": "values/{sensor}"},
        ]
        with Broker(folder, traffic.UNLIMITED_QUEUE) as broker, Agent(folder, broker.url, assets) as agent:
            yield _soak(broker, agent, 40 if quick else 1000)


def _soak(broker: Broker, agent: Agent, rounds: int) -> Row:
    recordings = (
        CannedTraffic("d00_te"),
        CannedTraffic("d01_te"),
    )  # the second raises and clears an alarm each lap
    sent, memory = 0, []
    for number in range(rounds):
        traffic.send(broker.port, _round(recordings, number * STEPS_PER_ROUND))
        sent += STEPS_PER_ROUND * (OBJECT_ASSETS + len(datasets.TEP_SENSORS) + 1)
        page = agent.after(sent)
        memory.append(agent.memory())
        if number == 0:
            warm_up = STEPS_PER_ROUND * (OBJECT_ASSETS + 1) - page.value("windows_total")
        if number % RELOAD_EVERY == 1:
            agent.reload()
        if number % RESTART_EVERY == 3:
            connects = page.value("mqtt_connects_total")
            broker.restart()
            agent.until(
                lambda p, was=connects: p.value("mqtt_connects_total") > was and p.value("mqtt_connected")
            )

    steps = rounds * STEPS_PER_ROUND
    spoiled = Counter(_spoiled(recordings[0], step)[0] for step in range(steps))
    accounted = (
        page.value("messages_total") == sent
        and page.value("windows_total") + warm_up == steps * (OBJECT_ASSETS + 1)
        and page.by("messages_dropped_total", "reason") == spoiled
    )
    # The first tenth is warm-up. Each figure is taken over one whole cycle of reloads and restarts.
    warm = max(rounds // 10, 2 * RESTART_EVERY)
    settled = statistics.median(memory[warm - RESTART_EVERY : warm])
    growth = statistics.median(memory[-RESTART_EVERY:]) - settled
    return Row(
        f"Soak: {sent:,} messages, {rounds // RESTART_EVERY} broker restarts, "
        f"{rounds // RELOAD_EVERY} reloads",
        f"{settled:.1f} MiB after warm-up and {growth:+.1f} at the end; "
        f"{page.value('windows_total'):,.0f} windows, "
        f"{page.value('messages_dropped_total'):,.0f} dropped of {steps:,} spoiled, "
        f"{'all' if accounted else 'NOT all'} accounted for",
    )


def _round(recordings: tuple[CannedTraffic, CannedTraffic], first: int) -> Iterator[bytes]:
    for step in range(first, first + STEPS_PER_ROUND):
        for asset in range(OBJECT_ASSETS):
            yield recordings[asset % 8 == 1].as_object(f"objects/a{asset}", step)
        yield recordings[0].as_values("values", step, timed=True)
        yield _spoiled(recordings[0], step)[1]


def _spoiled(recording: CannedTraffic, step: int) -> tuple[str, bytes]:
    """A message that must be dropped, and the reason. A round ends on one that is counted at once."""
    match step % 4:
        case 0:
            return "future", recording.as_object("objects/a0", step, start=4_000_000_000)
        case 1:
            return "duplicate", recording.as_object("objects/a0", step)
        case 2:
            return "no_value", packet(f"values/unknown{step}", "1")
        case _:
            return "malformed", packet(f"objects/new{step}", '{"XMEAS_1": ')


if __name__ == "__main__":
    main(rows)

"""A training process: jobs come in on stdin, and answers go out on stdout, a line each."""

import os
import queue
import sys
import threading
import traceback

import msgspec

from kpcamon.fleet.jobs import Answer, TrainingJob
from kpcamon.text.wording import duration
from kpcamon_agent.errors import InputError


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    while True:
        answers.write(msgspec.json.encode(_answer(msgspec.json.decode(jobs.get(), type=TrainingJob))) + b"\n")
        answers.flush()


def _listen(jobs: queue.SimpleQueue[bytes]) -> None:
    """stdin closes when the parent ends, however it ends, so no training is left running for nobody."""
    with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as lines:
        for line in lines:
            jobs.put(line)
    os._exit(0)


def _answer(job: TrainingJob) -> Answer:
    try:
        return _train(job)
    except InputError as error:
        return Answer(str(error))
    except MemoryError:
        return Answer("training ran out of memory: lower --jobs")
    except ModuleNotFoundError as error:
        return Answer(f"training needs {error.name}: install kpcamon with the `train` extra where it runs")
    except Exception as error:
        traceback.print_exc()
        return Answer(f"a fault in kpcamon, which is worth reporting: {error!r}")


def _train(job: TrainingJob) -> Answer:
    from kpcamon.api import train
    from kpcamon.evaluation.compare.misses import dropped_alarms
    from kpcamon.evaluation.compare.rollout import describe_dropped
    from kpcamon.evaluation.compare.sides import score_both
    from kpcamon.training.trained import TrainedModel

    paths = [file.path for file in job.files]
    if job.settings.events:
        job.settings.events = paths.pop()
    model = train(paths, job.settings)
    summary = model.summary
    words = (
        f"{len(model.sensors)} sensors, {summary.learned_from:,} of {summary.steps:,} steps of "
        f"{duration(model.core.grid.period)}, up to {summary.false_alarms[1]:.1%} false alarms"
    )
    words += "; has notes, see `kpcamon inspect`" * bool(summary.notes)
    if job.current in (None, model.content):
        return Answer(words, model.content)
    try:
        sides = score_both(TrainedModel(job.current or b"", "its file"), model, paths, job.settings)
    except InputError as error:
        return Answer(f"{words}. It was not compared with the earlier model: {error}", model.content)
    dropped = dropped_alarms(sides, job.settings)
    said = describe_dropped(sides.axis, dropped)
    if any(each.missed for each in dropped):
        return Answer(said[0], model.content, misses=True)
    return Answer(". ".join([words, *said]), model.content)


if __name__ == "__main__":
    serve()

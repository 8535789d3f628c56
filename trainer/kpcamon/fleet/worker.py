"""A training process: pickled jobs come in on stdin, and pickled answers go out on stdout."""

import os
import pickle
import queue
import sys
import threading
import traceback
from typing import Any

from msgspec.structs import replace

from kpcamon.api import train
from kpcamon.evaluation.compare.review import review
from kpcamon.fleet.jobs import Answer, TrainingJob
from kpcamon.training.settings import Settings
from kpcamon.training.trained import TrainedModel
from kpcamon_agent.errors import InputError


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    jobs: queue.SimpleQueue[TrainingJob] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    while True:
        pickle.dump(_answer(jobs.get()), answers)
        answers.flush()


def _listen(jobs: queue.SimpleQueue[TrainingJob]) -> None:
    """stdin closes when the parent ends, however it ends, so no training is left running for nobody."""
    try:
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stream:
            while True:
                jobs.put(pickle.load(stream))
    finally:
        os._exit(0)


def _answer(job: TrainingJob) -> Answer:
    try:
        return run_job(job)
    except InputError as error:
        return Answer(str(error))
    except MemoryError:
        return Answer("training ran out of memory: lower --jobs")
    except Exception as error:
        traceback.print_exc()
        return Answer(f"a fault in kpcamon, which is worth reporting: {error!r}")


def run_job(job: TrainingJob) -> Answer:
    settings = replace(job.settings, **{name: file.path for name, file in job.setting_files.items()})
    sources = [file.path for file in job.history]
    model = train(sources, settings)
    if job.current is None or job.current == model.content:
        return Answer("", model.content)
    return _compared(job.current, model, sources, settings)


def _compared(current: bytes, new: TrainedModel, sources: list[Any], settings: Settings) -> Answer:
    try:
        reviewed = review(TrainedModel(current, "its file"), new, sources, settings)
    except InputError as error:
        return Answer(f"It was not compared with the earlier model: {error}.", new.content)
    return Answer(reviewed.words, new.content, misses=reviewed.hold_back)


if __name__ == "__main__":
    serve()

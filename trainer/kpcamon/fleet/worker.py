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
from kpcamon.fleet.borrowing import borrow
from kpcamon.fleet.jobs import Answer, TrainingJob
from kpcamon.training.trained import TrainedModel
from kpcamon_agent.errors import InputError


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    jobs: queue.SimpleQueue[TrainingJob] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    while True:
        pickle.dump(answer_to(jobs.get()), answers)
        answers.flush()


def _listen(jobs: queue.SimpleQueue[TrainingJob]) -> None:
    """stdin closes when the parent ends, however it ends, so no training is left running for nobody."""
    try:
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stream:
            while True:
                jobs.put(pickle.load(stream))
    finally:
        os._exit(0)


def answer_to(job: TrainingJob) -> Answer:
    try:
        return _trained(job)
    except InputError as error:
        return Answer(str(error))
    except MemoryError:
        return Answer("training ran out of memory: lower --jobs")
    except Exception as error:
        traceback.print_exc()
        return Answer(f"a fault in kpcamon, which is worth reporting: {error!r}")


def _trained(job: TrainingJob) -> Answer:
    settings = replace(job.settings, **{name: file.path for name, file in job.setting_files.items()})
    sources: list[Any] = [job.share.part] if job.share else [file.path for file in job.history]
    remarks = []
    model = None
    if job.share and job.share.lenders and not settings.previous:
        try:
            model = borrow(job.share.part, job.share.lenders, settings)
        except InputError as error:
            remarks.append(f"It could not borrow from its sisters: {error}.")
    try:
        model = model or train(sources, settings)
    except InputError as error:
        return Answer(" ".join([*remarks, str(error)]))

    hold_back = False
    if job.current and job.current != model.content:
        try:
            words, hold_back = review(TrainedModel(job.current, "its file"), model, sources, settings)
            remarks.append(words)
        except InputError as error:
            remarks.append(f"It was not compared with the earlier model: {error}.")
    return Answer(" ".join(remarks).strip(), model.content, hold_back)


if __name__ == "__main__":
    serve()

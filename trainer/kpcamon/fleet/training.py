"""A fleet's run: each asset is skipped, trained, held back or failed, whatever happens to the others."""

from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from joblib import cpu_count  # type: ignore[import-untyped]

from kpcamon.fleet.cluster import Cluster
from kpcamon.fleet.jobs import Answer, File, TrainingJob
from kpcamon.fleet.manifest import FleetAsset
from kpcamon.fleet.processes import Processes
from kpcamon.fleet.store import ModelFolder
from kpcamon.history.names import suggestion
from kpcamon_agent.errors import InputError


class AssetResult(NamedTuple):
    result: Literal["trained", "unchanged", "held", "failed", "interrupted"]
    words: str = ""


def train_fleet(
    assets: list[FleetAsset],
    store: ModelFolder,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    accepted: Collection[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> dict[str, AssetResult]:
    """By asset, in the manifest's order. Each model is saved as it comes, so Ctrl-C loses no finished one."""
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs is {jobs}: give 1 or more")
    if scheduler == "":
        raise InputError("--scheduler is empty: give an address such as tcp://HOST:8786, or leave it out")
    known = [asset.name for asset in assets]
    if unknown := [name for name in accepted if name not in known]:
        raise InputError(f"--accept: there is no asset {unknown[0]!r}; {suggestion(unknown[:1], known)}")
    with ExitStack() as stack:
        trainer: Cluster | Processes
        if scheduler is None:
            trainer = stack.enter_context(Processes())
            slots = cpu_count()
        else:
            progress(f"Waiting for the workers of {scheduler}")
            trainer = stack.enter_context(Cluster(scheduler))
            slots = trainer.slots
        threads = ThreadPoolExecutor(jobs or slots)
        futures: dict[str, Future[AssetResult]] = {}
        with suppress(KeyboardInterrupt):
            for asset in assets:
                arguments = asset, store, trainer.train, force, asset.name in accepted
                futures[asset.name] = threads.submit(_attend, *arguments)
            _await(list(futures.values()), progress)
        threads.shutdown(wait=False, cancel_futures=True)
        unfinished = {name for name, future in futures.items() if not future.done()}
    # Closing the trainer has failed the jobs in hand, but one may have been saving its model just then.
    threads.shutdown()
    results = {asset.name: AssetResult("interrupted") for asset in assets}
    for name, future in futures.items():
        if not future.cancelled() and not (name in unfinished and future.result().result == "failed"):
            results[name] = future.result()
    return results


def _await(futures: list[Future[AssetResult]], progress: Callable[[str], None]) -> None:
    pending = set(futures)
    while pending:
        progress(f"Done {len(futures) - len(pending):,} of {len(futures):,} assets")
        # Polars installs a handler of SIGINT under which Ctrl-C does not end a wait that has no timeout.
        while not (done := wait(pending, timeout=0.2, return_when=FIRST_COMPLETED).done):
            pass
        pending -= done


def _attend(
    asset: FleetAsset, store: ModelFolder, train: Callable[[TrainingJob], Answer], force: bool, accepted: bool
) -> AssetResult:
    try:
        job = _job(asset)
        fingerprint = job.fingerprint()
        if not force and (record := store.current(asset.name, fingerprint)):
            return AssetResult("unchanged", record.words)
        if not accepted:
            previous = job.setting_files.get("previous")
            job.current = Path(previous.path).read_bytes() if previous else store.content(asset.name)
        answer = train(job)
        if answer.model is None:
            return AssetResult("failed", answer.words)
        if answer.misses:
            store.hold(asset.name, answer.model)
            return AssetResult("held", answer.words)
        store.save(asset.name, fingerprint, answer.model, answer.words)
        return AssetResult("trained", answer.words)
    except OSError as error:
        return AssetResult("failed", f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ValueError as error:
        return AssetResult("failed", str(error))


def _job(asset: FleetAsset) -> TrainingJob:
    """Files are hashed before training, so one that changes meanwhile differs at the next run."""
    setting_files = {key: File.at(path) for key, path in asset.setting_files().items()}
    if asset.share:
        return TrainingJob(asset.settings, [], setting_files, asset.share())
    return TrainingJob(asset.settings, [File.at(path) for path in asset.files()], setting_files)

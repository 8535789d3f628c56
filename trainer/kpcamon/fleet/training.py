"""A fleet's run: each asset is skipped, trained, held back or failed, whatever happens to the others."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from typing import Literal, NamedTuple

from joblib import cpu_count  # type: ignore[import-untyped]

from kpcamon.fleet.cluster import Cluster
from kpcamon.fleet.jobs import Answer, File, TrainingJob, sha256_of
from kpcamon.fleet.manifest import FleetAsset
from kpcamon.fleet.processes import Processes
from kpcamon.fleet.store import ModelFolder
from kpcamon_agent.errors import InputError

_KEPT = "earlier one kept"


class AssetResult(NamedTuple):
    result: Literal["trained", "unchanged", "held", "failed", "interrupted"]
    model_id: str = ""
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
    interrupted = AssetResult("interrupted")
    outcomes = {asset.name: interrupted for asset in assets}
    with ExitStack() as stack:
        trainer: Cluster | Processes
        if scheduler is None:
            trainer, slots = stack.enter_context(Processes()), cpu_count()
        else:
            progress(f"Waiting for the workers of {scheduler}")
            trainer = stack.enter_context(Cluster(scheduler))
            slots = trainer.slots
        threads = ThreadPoolExecutor(jobs or slots)
        futures = {}
        try:
            for asset in assets:
                future = threads.submit(_attend, asset, store, trainer.train, force, asset.name in accepted)
                futures[future] = asset.name
            progress(f"Done 0 of {len(assets):,} assets")
            for done, future in enumerate(as_completed(futures), 1):
                outcomes[futures[future]] = future.result()
                progress(f"Done {done:,} of {len(assets):,} assets")
        except KeyboardInterrupt:
            pass
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    # Closing the trainer has failed the jobs in hand, but one may have been saving its model just then.
    threads.shutdown()
    for future, name in futures.items():
        if outcomes[name] is interrupted and not future.cancelled() and future.result().result != "failed":
            outcomes[name] = future.result()
    return outcomes


def _attend(
    asset: FleetAsset, store: ModelFolder, train: Callable[[TrainingJob], Answer], force: bool, accepted: bool
) -> AssetResult:
    try:
        # Hashed before training: a file that changes meanwhile then differs at the next run.
        job = TrainingJob(
            [File(str(path), sha256_of(path)) for path in asset.files() + asset.log()], asset.settings
        )
        fingerprint = job.fingerprint()
        if not force and (record := store.current(asset.name, fingerprint)):
            return AssetResult("unchanged", record.model_id, record.words)
        if not accepted and store.model(asset.name).is_file():
            job.current = store.model(asset.name).read_bytes()
        answer = train(job)
        if answer.model is None:
            raise InputError(answer.words)
        if answer.misses:
            store.hold(asset.name, answer.model)
            return AssetResult("held", _KEPT, answer.words)
        record = store.save(asset.name, fingerprint, answer.model, answer.words)
        return AssetResult("trained", record.model_id, record.words)
    except (ValueError, OSError) as error:
        reason = _reason(error)
    return AssetResult("failed", _KEPT if store.model(asset.name).is_file() else "none", reason)


def _reason(error: Exception) -> str:
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
    return " ".join(str(text).splitlines())

"""The same work as Ray tasks. Ray schedules them, and runs again those whose worker died."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from restht_deploy.archive.planning import Job
from restht_deploy.archive.subtitling import Request, attempt
from restht_deploy.captioner import Captioner
from restht_deploy.errors import BackendError

_RETRIES = 3


@cache
def _captioner(**options: Any) -> Captioner:
    """Ray keeps its worker processes, so each loads the model once."""
    return Captioner(**options)


def _work(options: Mapping[str, Any], job: Job, request: Request) -> str | None:
    # The job was planned with no such file: a worker wrote it whole, and died before saying so.
    if job.destination.exists() and not request.overwrite:
        return None
    return attempt(_captioner(**options), job, request)


def run_on_ray(
    address: str, options: Mapping[str, Any], jobs: Sequence[Job], request: Request
) -> Iterator[str | None]:
    """What went wrong with each job, or None. `options` are those of Captioner."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise BackendError(f"cannot join Ray at {address}: {error}") from error
    try:
        cpus, gpus = options["threads"] or 1, int(options["backend"] in ("cuda", "tensorrt"))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            raise BackendError(f"no Ray node has {cpus} CPUs and {gpus} GPUs for a worker")
        model = options["model"] and Path(options["model"]).absolute()
        # Ray shows a task only the GPU that it was given; without one, `auto` must not take any.
        backend = options["backend"] if gpus else "cpu"
        options = {**options, "model": model, "threads": cpus, "gpu": 0, "backend": backend}
        # max_calls=0: by default a GPU task's worker exits after each call, with its model.
        work = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(_work)
        absolute = (Job(job.video.absolute(), job.destination.absolute()) for job in jobs)
        tasks = [work.remote(options, job, request) for job in absolute]
        for job, task in zip(jobs, tasks, strict=True):
            try:
                yield ray.get(task)
            except ray.exceptions.RayTaskError as error:  # the model did not load
                raise BackendError(f"a Ray worker failed: {error.cause}") from error
            except ray.exceptions.RayError as error:
                yield f"{job.video}: its Ray worker kept dying ({type(error).__name__})"
    finally:
        ray.shutdown()

"""Commands that run on a cluster's head, through Ray's job API."""

from __future__ import annotations

import logging
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock.cluster.session import environment, require
from oarlock.errors import ClusterError

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """A submitted command, and how it stands."""

    name: str
    status: str
    """PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED."""
    command: str
    message: str

    @property
    def ended(self) -> bool:
        """Whether it has succeeded, failed or been stopped."""
        return self.status not in ("PENDING", "RUNNING")


class Jobs:
    """`address` is that of the head's dashboard: by default RAY_API_SERVER_ADDRESS, or else this machine's."""

    def __init__(self, address: str | None = None) -> None:
        require("ray", "aiohttp")
        address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or "http://127.0.0.1:8265"
        self.address = address if "://" in address else f"http://{address}"
        if not re.fullmatch(r"https?://[^\s/]+(/\S*)?", self.address):
            raise ClusterError(f"the job API's address is like http://127.0.0.1:8265, not {address!r}")
        from ray.job_submission import JobSubmissionClient

        for module in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(module).setLevel(logging.WARNING)
        # Ray would prefer either of its variables to the address that it is given.
        with self._asking(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            self._client: Any = JobSubmissionClient(self.address)

    def submit(
        self,
        command: Sequence[str],
        *,
        name: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        packages: Sequence[str] = (),
        cpus: float | None = None,
        gpus: float | None = None,
        memory_mb: int | None = None,
    ) -> str:
        """Returns the job's name. It runs in a copy of `folder`, with `packages` installed by pip.

        The resources are for the command's own process; it asks for its workers itself.
        """
        if isinstance(command, str) or not command:
            raise ClusterError("a job's command is a list of words, such as oarlock train -m JOB.yaml --workers 4")
        if folder is not None and not (folder := Path(folder).expanduser()).is_dir():
            raise ClusterError(f"{folder}: there is no such folder to upload")
        runtime: dict[str, Any] = {"pip": list(packages)} if packages else {}
        runtime |= {} if folder is None else {"working_dir": str(folder)}
        with self._asking():
            return str(
                self._client.submit_job(
                    entrypoint=shlex.join(map(str, command)),
                    submission_id=None if name is None else _checked(name),
                    runtime_env=runtime,
                    entrypoint_num_cpus=cpus,
                    entrypoint_num_gpus=gpus,
                    entrypoint_memory=memory_mb and memory_mb * 10**6,
                )
            )

    def all(self) -> list[Job]:
        """Oldest first."""
        with self._asking():
            submitted = [job for job in self._client.list_jobs() if job.submission_id]
        return list(map(_job, sorted(submitted, key=lambda job: job.start_time or 0)))

    def status(self, name: str) -> Job:
        """How the job stands now."""
        with self._asking():
            return _job(self._client.get_job_info(_checked(name)))

    def logs(self, name: str) -> str:
        """All that the job has written so far."""
        with self._asking():
            return str(self._client.get_job_logs(_checked(name)))

    def follow(self, name: str) -> Iterator[str]:
        """The log as it grows, until the job ends."""
        shown = 0
        while True:
            ended, text = self.status(name).ended, self.logs(name)
            yield text[shown:]
            if ended:
                return
            shown = len(text)
            time.sleep(_POLL_SECONDS)

    def stop(self, name: str) -> Job:
        """Waits until the job has ended."""
        with self._asking():
            self._client.stop_job(_checked(name))
        while not (job := self.status(name)).ended:
            time.sleep(_POLL_SECONDS)
        return job

    @contextmanager
    def _asking(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except ClusterError:
            raise
        except AuthenticationError:
            raise ClusterError(
                f"{self.address} refuses this client; set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to the cluster's"
            ) from None
        except OSError:
            raise ClusterError(
                f"no Ray job API answers at {self.address}; give the dashboard's address, whose port is usually 8265"
            ) from None
        except (RuntimeError, ValueError) as error:  # The server may send a whole traceback.
            lines = [line for line in str(error).splitlines() if line.strip(" .")]
            cause = re.sub(r"^\w+Error: ", "", lines[-1]) if lines else repr(error)
            raise ClusterError(f"{self.address}: {cause}") from None


def _checked(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):  # It becomes part of a URL and of a file's name.
        raise ClusterError(f"a job's name is at most 100 letters, digits, dots, dashes and underscores, not {name!r}")
    return name


def _job(details: Any) -> Job:
    return Job(details.submission_id, details.status.value, details.entrypoint, details.message or "")

"""`oarlock job`: commands that run on a Ray cluster's head."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from oarlock.cli.options import Json
from oarlock.errors import ClusterError

if TYPE_CHECKING:
    from oarlock.cluster import Job, Jobs

job = typer.Typer(help="Submit commands to a Ray cluster, and watch or stop them.", no_args_is_help=True)

Address = Annotated[
    str | None,
    Option(metavar="URL", help="The head's dashboard. By default RAY_API_SERVER_ADDRESS, or http://127.0.0.1:8265."),
]
Name = Annotated[str, Argument(metavar="NAME", help="As `submit` printed it.")]
Follow = Annotated[bool, Option("--follow", help="Prints the log until the job ends, and fails unless it succeeds.")]


@job.command(context_settings={"allow_interspersed_args": False})
def submit(
    command: Annotated[
        list[str], Argument(metavar="COMMAND...", help="Such as: oarlock train -m JOB.yaml --workers 4")
    ],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default Ray makes one up.")] = None,
    upload: Annotated[Path | None, Option(metavar="DIR", help="A folder to send along, and to run in.")] = None,
    pip: Annotated[list[str] | None, Option(metavar="PACKAGE", help="Installed first. May be repeated.")] = None,
    follow: Follow = False,
    address: Address = None,
) -> None:
    """Start COMMAND on the cluster, and print the job's name."""
    jobs = _jobs(address)
    print(name := jobs.submit(command, name=name, folder=upload, packages=pip or ()), flush=True)
    if follow:
        _follow(jobs, name)


@job.command("list")
def list_(address: Address = None, as_json: Json = False) -> None:
    """Print every job, oldest first."""
    jobs = _jobs(address).all()
    print(json.dumps({"jobs": list(map(asdict, jobs))}) if as_json else "\n".join(map(_line, jobs)) or "No jobs.")


@job.command()
def status(name: Name, address: Address = None, as_json: Json = False) -> None:
    """Print how a job stands."""
    found = _jobs(address).status(name)
    print(json.dumps(asdict(found)) if as_json else f"{_line(found)}\n{found.message}".strip())


@job.command()
def logs(name: Name, follow: Follow = False, address: Address = None) -> None:
    """Print what a job has written."""
    if follow:
        _follow(_jobs(address), name)
    else:
        print(_jobs(address).logs(name), end="")


@job.command()
def stop(name: Name, address: Address = None) -> None:
    """End a job. A training goes on from its last checkpoint when it is submitted again with --resume."""
    print(_line(_jobs(address).stop(name)))


def _jobs(address: str | None) -> "Jobs":
    from oarlock.cluster import Jobs

    return Jobs(address)


def _line(found: "Job") -> str:
    return f"{found.name}  {found.status}  {found.command}"


def _follow(jobs: "Jobs", name: str) -> None:
    for text in jobs.follow(name):
        print(text, end="", flush=True)
    if (found := jobs.status(name)).status != "SUCCEEDED":
        raise ClusterError(f"the job {name} has {found.status.lower()}")

"""The options that put a command on a cluster."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer import Option

_PANEL = "Cluster"


def _option(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel=_PANEL, **settings)


@dataclass(frozen=True)
class ScoringCluster:
    workers: Annotated[
        int | None, _option(min=1, metavar="N", help="Processes that share the work, each with --threads threads.")
    ] = None
    address: Annotated[
        str | None, _option(metavar="HOST:PORT", help="A Ray cluster to join, or auto. By default Ray starts here.")
    ] = None
    min_workers: Annotated[
        int | None, _option(min=1, metavar="N", help="Goes on with as few as this while machines are missing.")
    ] = None
    servers: Annotated[
        int | None, _option(min=0, metavar="N", help="Parameter servers, among which the tables' rows are dealt out.")
    ] = None
    gpu_each: Annotated[bool, _option("--gpu-each", help="Each worker gets a GPU. This process needs none.")] = False

    def enter(self, context: typer.Context, **implied: Any) -> None:
        """If any option is given, the rest of the command runs on a cluster."""
        given = {name: value for name, value in vars(self).items() if value is not None and value is not False}
        if options := implied | given:
            from oarlock.cluster import Cluster

            context.with_resource(Cluster(**options))


@dataclass(frozen=True)
class TrainingCluster(ScoringCluster):
    dense_on_servers: Annotated[
        bool, _option("--dense-on-servers", help="The servers hold every weight, and not just the tables.")
    ] = False
    staleness: Annotated[
        int | None, _option(min=0, metavar="STEPS", help="Trains asynchronously, on weights at most this far behind.")
    ] = None
    skip_failing: Annotated[
        bool, _option("--skip-failing", help="Leaves out a batch that always fails, instead of stopping.")
    ] = False

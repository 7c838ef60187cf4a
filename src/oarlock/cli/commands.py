"""The commands. Each imports its task when it runs, so that --help stays quick."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oarlock.cli import results
from oarlock.cli.cluster_options import ScoringCluster, TrainingCluster
from oarlock.cli.export import export
from oarlock.cli.files import files
from oarlock.cli.job import job as job_commands
from oarlock.cli.mnist import mnist
from oarlock.cli.options import (
    JOB_FILE,
    JobModel,
    Json,
    ModelName,
    Overrides,
    Resume,
    Saved,
    SaveEvery,
    ScoringEngine,
    TrainingEngine,
    parse_input_shapes,
    parse_interval,
)
from oarlock.cli.reports import TopK, compare, importance, print_details
from oarlock.cli.serve import serve
from oarlock.cli.table_options import LearningOptions, ReadingOptions, with_option_groups
from oarlock.cli.tables import check, init
from oarlock.cli.versions import inspect, shrink, update
from oarlock.version import VERSION

app = typer.Typer(
    help="Trains and runs models, compiled to machine code for your CPU. To see it work: oarlock demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DATA_HELP = "A file, a folder or a glob."


def _print_version(asked: bool) -> None:
    if asked:
        print(f"oarlock {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Prints the version.")] = False,
) -> None:
    pass


demos = typer.Typer(subcommand_metavar="[files | mnist]")
demos.command()(files)
demos.command()(mnist)


@demos.callback(invoke_without_command=True)
@with_option_groups
def demo(
    context: typer.Context,
    engine: TrainingEngine,
    rows: Annotated[int, Option(min=1, metavar="N", help="Rows to train on.")] = 200_000,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the log and the starting weights.")] = 0,
    as_json: Json = False,
) -> None:
    """Train xDeepFM on a generated click log. Downloads nothing and leaves nothing behind. Or name another demo."""
    if context.invoked_subcommand:
        if any(context.params[option.name or ""] != option.default for option in context.command.params):
            raise typer.BadParameter("options go after the demo's name, as in: oarlock demo mnist --seed 1")
        return
    from oarlock.jobs.demo import run_demo

    results.print_training(run_demo(engine, rows, seed), True, as_json)


@with_option_groups
def train(
    context: typer.Context,
    learning: LearningOptions,
    reading: ReadingOptions,
    engine: TrainingEngine,
    cluster: TrainingCluster,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where a table's model is saved.")] = None,
    job: Annotated[Path | None, JOB_FILE] = None,
    overrides: Overrides = None,
    model: ModelName = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="Replaces the job's seed.")] = None,
    save_every: SaveEvery = "10m",
    checkpoints: Annotated[
        str | None, Option(metavar="DIR", help="Keeps checkpoints here, or at a URL such as s3://bucket/run.")
    ] = None,
    resume: Resume = False,
    tensorboard: Annotated[Path | None, Option(metavar="DIR", help="Where to write TensorBoard's event files.")] = None,
    as_json: Json = False,
) -> None:
    """Train on a table (--data, --label, --out) or by a job file (-m). Ctrl-C saves a checkpoint and stops."""
    from oarlock.jobs.settings import is_table_job

    cluster.enter(context)
    interval = parse_interval(save_every)
    if job is None or is_table_job(job):
        from oarlock.jobs.tables import train_table

        if not (job or learning.data):
            raise typer.BadParameter("give --data PATH --label COLUMN --out DIR, or -m JOB.yaml")
        if not out:
            raise typer.BadParameter("add --out DIR, the folder in which to save the model")
        table_job = learning.job(job, overrides, reading, model=model, seed=seed)
        trained = train_table(
            table_job,
            out,
            engine=engine,
            resume=resume,
            save_every=interval,
            tensorboard=tensorboard,
            checkpoints_at=checkpoints,
        )
        results.print_table_training(trained, as_json)
        return
    if out or reading.given or any(vars(learning).values()):
        raise typer.BadParameter(
            "a PaddleRec job names its own data, folders and training; change them with -o KEY=VALUE, "
            "as in: -o runner.train_data_dir=PATH runner.model_save_path=DIR runner.epochs=2"
        )
    from oarlock.jobs.paddlerec import PaddleRecJob
    from oarlock.jobs.running import train_job

    paddlerec_job = PaddleRecJob(job, overrides or (), model)
    report, tested = train_job(paddlerec_job, engine, seed, interval, resume, tensorboard, checkpoints)
    results.print_training(report, tested, as_json)


@with_option_groups
def evaluate(
    context: typer.Context,
    reading: ReadingOptions,
    engine: ScoringEngine,
    cluster: ScoringCluster,
    saved: Annotated[
        Path | None, Argument(metavar="MODEL", help="A saved model's folder. Leave it out with -m.")
    ] = None,
    data: Annotated[str | None, Argument(metavar="DATA", help=_DATA_HELP)] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="A user or query: adds group AUC, and recall, NDCG and MRR at k.")
    ] = None,
    slice_by: Annotated[
        str | None, Option("--slice", metavar="COLUMN", help="Also measures each of its values' rows.")
    ] = None,
    k: TopK = None,
    job: Annotated[Path | None, JOB_FILE] = None,
    overrides: Overrides = None,
    model: JobModel = None,
    as_json: Json = False,
) -> None:
    """Measure MODEL on DATA, or a PaddleRec job's saved epochs on its test data."""
    from oarlock.jobs.scoring import evaluate_saved, load_for_scoring, refuse_table_options
    from oarlock.jobs.settings import is_table_job

    cluster.enter(context)
    if job and not saved and not is_table_job(job):
        from oarlock.jobs.paddlerec import PaddleRecJob
        from oarlock.jobs.running import evaluate_job

        outcomes = evaluate_job(PaddleRecJob(job, overrides or (), model), engine)
    elif saved and data and not (job or overrides or model):
        if (loaded := load_for_scoring(saved, engine)).reads_tables:
            from oarlock.jobs.reports.details import evaluate_in_detail

            details = evaluate_in_detail(loaded, data, group=group, slice_by=slice_by, k=k, **reading.given)
            print_details(saved, details, slice_by, as_json)
            return
        outcomes = ((path, evaluate_saved(loaded, Path(data))) for path in [saved])
    else:
        raise typer.BadParameter(
            "give either MODEL and DATA, or PaddleRec's -m JOB.yaml with any -o KEY=VALUE and --model"
        )
    if (group, slice_by, k) != (None, None, None):
        raise typer.BadParameter("--group, --slice and --k need a MODEL that was trained on a table")
    refuse_table_options(reading.given)
    results.print_evaluations(outcomes, as_json)


@with_option_groups
def predict(
    context: typer.Context,
    reading: ReadingOptions,
    engine: ScoringEngine,
    cluster: ScoringCluster,
    saved: Saved,
    data: Annotated[str, Argument(metavar="DATA", help=_DATA_HELP)],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .csv, .tsv, .jsonl, .npy or .parquet.")],
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to copy beside the score. May be repeated.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a score for each row of DATA, in order."""
    from oarlock.jobs.scoring import load_for_scoring, predict_saved, refuse_table_options

    cluster.enter(context)
    if (loaded := load_for_scoring(saved, engine)).reads_tables:
        from oarlock.jobs.tables import predict_table

        scored = predict_table(loaded, data, out, keep or (), **reading.given)
        results.print_prediction(out, scored.report, as_json, data=results.census_fields(scored.census))
    else:
        refuse_table_options(reading.given)
        results.print_prediction(out, predict_saved(loaded, saved, Path(data), out, keep or ()), as_json)


def import_(
    weights: Annotated[
        Path, Argument(metavar="WEIGHTS", help="MXNet's PREFIX-0001.params, or PaddleRec's rec.pdparams or its folder.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    job: Annotated[Path | None, JOB_FILE] = None,
    overrides: Overrides = None,
    model: JobModel = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=SIZES", help="MXNet: one sample's shape, as data=1,28,28. May be repeated."),
    ] = None,
    symbol: Annotated[
        Path | None, Option(metavar="FILE", help="MXNet: the symbol, if it is not PREFIX-symbol.json.")
    ] = None,
    ceil_pooling: Annotated[
        bool, Option("--ceil-pooling", help="MXNet 0.7.0 and earlier: pooling rounds its sizes up.")
    ] = False,
) -> None:
    """Make a saved model of an MXNet checkpoint, or of weights that PaddleRec trained."""
    from oarlock.interop import import_mxnet
    from oarlock.jobs.paddlerec import PaddleRecJob
    from oarlock.jobs.running import import_weights

    if job and not (inputs or symbol or ceil_pooling):
        import_weights(PaddleRecJob(job, overrides or (), model), weights, out)
    elif inputs and not (job or overrides or model):
        import_mxnet(weights, parse_input_shapes(inputs), out, symbol=symbol, ceil_pooling=ceil_pooling)
    else:
        raise typer.BadParameter("give either --input data=1,28,28 for MXNet, or -m JOB.yaml for PaddleRec")
    print(f"Wrote {out}")


_PANELS: dict[str, list[Callable[..., None]]] = {
    "Training": [train, update, check, init, import_],
    "Judging": [evaluate, compare, importance, inspect],
    "Deploying": [predict, serve, export, shrink],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(_command.__name__.removesuffix("_"), rich_help_panel=_panel)(_command)
app.add_typer(demos, name="demo", rich_help_panel="Training")
app.add_typer(job_commands, name="job", rich_help_panel="Training")

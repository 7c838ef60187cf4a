"""`oarlock demo mnist`, with the options of MXNet's script."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from oarlock.cli import results
from oarlock.cli.cluster_options import TrainingCluster
from oarlock.cli.options import Json, ScoringEngine
from oarlock.cli.table_options import with_option_groups
from oarlock.jobs.mnist_options import NETWORKS, MnistOptions


@with_option_groups
def mnist(
    context: Context,
    engine: ScoringEngine,
    cluster: TrainingCluster,
    network: Annotated[str, Option(metavar="NAME", help=f"One of: {', '.join(NETWORKS)}.")] = MnistOptions.network,
    data_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Holds the four IDX files. By default mnist/, or without it a download, made once."),
    ] = None,
    num_epochs: Annotated[
        int, Option(metavar="N", help="Epochs in all, counting any that are loaded.")
    ] = MnistOptions.num_epochs,
    batch_size: Annotated[int, Option(metavar="N", help="Images in a step.")] = MnistOptions.batch_size,
    lr: Annotated[float, Option(metavar="RATE", help="The first learning rate.")] = MnistOptions.lr,
    lr_factor: Annotated[
        float, Option(metavar="FACTOR", help="Multiplies the rate every --lr-factor-epoch epochs.")
    ] = MnistOptions.lr_factor,
    lr_factor_epoch: Annotated[
        float, Option(metavar="EPOCHS", help="Between changes of the rate. May be a fraction.")
    ] = MnistOptions.lr_factor_epoch,
    num_examples: Annotated[
        int, Option(metavar="N", help="The images that --lr-factor-epoch counts as an epoch. All are trained on.")
    ] = MnistOptions.num_examples,
    model_prefix: Annotated[
        str | None, Option(metavar="PREFIX", help="Epochs are saved as, and loaded from, PREFIX-0001 and so on.")
    ] = None,
    save_model_prefix: Annotated[
        str | None, Option(metavar="PREFIX", help="Saves here, and not under --model-prefix.")
    ] = None,
    load_epoch: Annotated[
        int | None, Option(min=0, metavar="N", help="Resumes after this many epochs, saved by Oarlock or by MXNet.")
    ] = None,
    gpus: Annotated[str | None, Option(metavar="IDS", help="GPUs to train on, as 0,1,2,3. Each gets a worker.")] = None,
    kv_store: Annotated[
        str, Option(metavar="KIND", help="local or device; dist_sync or dist_async for weights on a parameter server.")
    ] = MnistOptions.kv_store,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the starting weights and the shuffling.")] = 0,
    as_json: Json = False,
) -> None:
    """Train a network to read handwritten digits, and test it after each epoch."""
    from oarlock.jobs.mnist import train_mnist

    options = MnistOptions(
        network=network,
        data_dir=data_dir,
        gpus=gpus,
        num_examples=num_examples,
        batch_size=batch_size,
        lr=lr,
        model_prefix=model_prefix,
        save_model_prefix=save_model_prefix,
        num_epochs=num_epochs,
        load_epoch=load_epoch,
        kv_store=kv_store,
        lr_factor=lr_factor,
        lr_factor_epoch=lr_factor_epoch,
        seed=seed,
    )
    cluster.enter(context, **options.cluster)
    results.print_training(train_mnist(options, engine), True, as_json)

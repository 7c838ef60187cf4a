"""The options of commands that read a table, in groups that several commands take."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from oarlock.jobs.tables import TableJob


def _reading(*names: str, **options: Any) -> Any:
    return Option(*names, rich_help_panel="Reading a table", **options)


def _learning(*names: str, **options: Any) -> Any:
    return Option(*names, rich_help_panel="Learning from a table", **options)


@dataclass(frozen=True)
class ReadingOptions:
    header: Annotated[
        bool | None, _reading("--header/--no-header", help="Without a header, the columns are c0, c1 and so on.")
    ] = None
    format: Annotated[
        str | None, _reading(metavar="NAME", help="Such as csv or parquet, if the file does not tell.")
    ] = None
    delimiter: Annotated[str | None, _reading(metavar="CHARACTER", help="Between the fields of a row.")] = None
    encoding: Annotated[str | None, _reading(metavar="NAME", help="Of text that is not UTF-8.")] = None
    decimal: Annotated[str | None, _reading(metavar="MARK", help="The decimal mark: a point or a comma.")] = None
    skip_bad_rows: Annotated[
        bool, _reading("--skip-bad-rows", help="Counts and leaves out the rows that cannot be read.")
    ] = False

    @property
    def given(self) -> dict[str, Any]:
        """For `open_table`."""
        options = {name: value for name, value in asdict(self).items() if value is not None}
        return options | ({"on_bad_row": "skip"} if options.pop("skip_bad_rows") else {})


@dataclass(frozen=True)
class LearningOptions:
    data: Annotated[str | None, _learning(metavar="PATH", help="A file, a folder, a glob in quotes, or a URL.")] = None
    label: Annotated[list[str] | None, _learning(metavar="COLUMN", help="What to predict. May be repeated.")] = None
    test: Annotated[str | None, _learning(metavar="PATH", help="Rows on which to measure the finished model.")] = None
    validation: Annotated[
        str | None, _learning(metavar="SHARE|PATH", help="The rows that choose the best epoch. By default 0.1.")
    ] = None
    task: Annotated[
        str | None, _learning(metavar="NAME", help="binary, multiclass or regression, if the label misleads.")
    ] = None
    category: Annotated[
        list[str] | None, _learning(metavar="COLUMN", help="Read as keys, not as numbers. May be repeated.")
    ] = None
    ignore: Annotated[list[str] | None, _learning(metavar="COLUMN", help="Not a feature. May be repeated.")] = None
    weight: Annotated[str | None, _learning(metavar="COLUMN", help="How much each row counts.")] = None
    epochs: Annotated[
        int | None, _learning(min=1, metavar="N", help="At most. It stops once validation no longer improves.")
    ] = None
    batch_size: Annotated[int | None, _learning(min=1, metavar="N", help="By default, by the number of rows.")] = None
    learning_rate: Annotated[float | None, _learning(metavar="X", help="Adam's. By default about 0.001.")] = None
    memory: Annotated[
        int | None, _learning(metavar="MB", help="For counting and shuffling, not for the model. By default 2000.")
    ] = None

    def job(
        self, path: Path | None, overrides: list[str] | None, reading: ReadingOptions, **others: object
    ) -> "TableJob":
        from oarlock.features import Category
        from oarlock.jobs.tables import read_job

        given: dict[str, object] = {"data": self.data, "label": self.label or None, "test": self.test}
        given |= {"weight": self.weight, "epochs": self.epochs, "memory_mb": self.memory, "batch_size": self.batch_size}
        given |= {"learning_rate": self.learning_rate, **others}
        pairs = [*(overrides or ()), *([f"data.validation={self.validation}"] if self.validation else ())]
        job = read_job(path, pairs, **{name: value for name, value in given.items() if value is not None})
        categories, ignored = self.category or [], self.ignore or []
        features = [each for each in job.features if each.name not in (*categories, *ignored)]
        return replace(
            job,
            label=[replace(each, task=self.task or each.task) for each in job.labels],  # type: ignore[arg-type]
            features=[*features, *map(Category, categories)],
            ignore=[*job.ignore, *ignored],
            reading=replace(job.reading, **reading.given),
        )


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Each parameter that is a dataclass becomes an option for each of its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def gathered(**given: Any) -> None:
        grouped = {name: group(**{key: given.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**given, **grouped)

    spread = [each for name in own for each in members.get(name, {name: own[name]}).values()]
    gathered.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in spread])  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in spread}
    return gathered

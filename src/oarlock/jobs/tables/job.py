"""Everything that says what to learn from a table, and how."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any

from oarlock.data.tables import Table, open_table
from oarlock.data.tables.chunk import require_columns
from oarlock.data.tables.storage import stored_files
from oarlock.errors import JobError
from oarlock.features.declared import Cross, Feature, Label, Spec
from oarlock.features.fitting import Progress
from oarlock.features.inference import infer
from oarlock.features.preparation import Preparation
from oarlock.graph import Value
from oarlock.jobs.tables.retrieval import with_item
from oarlock.models import RETRIEVERS
from oarlock.optim.settings import expect_count, expect_positive, expect_range

BASE_MEGABYTES = 500
"""What Python, the libraries, the compiler and the reader's buffers take."""
_LEAST_MEGABYTES = 600
TRAINING_SETTINGS = (
    "epochs",
    "patience",
    "batch_size",
    "learning_rate",
    "embedding_l2",
    "linear_l2",
    "average",
    "seed",
    "memory_mb",
)
"""The fields of a TableJob that a job file has under `training`, and that a saved model keeps for its updates."""


@dataclass(frozen=True)
class Reading:
    """The options of `open_table`."""

    header: bool | None = None
    format: str | None = None
    delimiter: str | None = None
    on_bad_row: str = "error"
    encoding: str = "utf-8"
    decimal: str | None = None


@dataclass(frozen=True)
class TableJob:
    """`data`, `test` and `validation` are whatever `open_table` takes; `validation` may also be a share of `data`."""

    data: Any
    label: str | Label | Sequence[str | Label]
    _: KW_ONLY
    test: Any = None
    validation: Any = 0.1
    reading: Reading = Reading()
    weight: str = ""
    features: Sequence[Feature] = ()
    ignore: Sequence[str] = ()
    infer: bool = True
    """Whether the columns that are neither declared nor ignored become features too."""
    model: str | Callable[..., Value] = "wide_deep"
    """A name in the zoo, or a function `(fields, outputs, **model_options)` that gives logits."""
    model_options: Mapping[str, Any] = field(default_factory=dict)
    epochs: int | None = None
    """At most. This and the other numbers that are None follow from the count of rows."""
    patience: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    embedding_l2: float = 100.0
    linear_l2: float = 30.0
    """Each is divided by the count of training rows, so that more data is held back less."""
    average: float = 0.995
    """The decay of the weights' running mean, which is what is validated and saved. 0 keeps the last weights."""
    seed: int = 0
    memory_mb: int = 2000
    cache_gb: float = 50.0

    def __post_init__(self) -> None:
        counts = {"epochs": self.epochs, "patience": self.patience, "batch_size": self.batch_size}
        expect_count("the job", **{name: count for name, count in counts.items() if count is not None})
        expect_range("the job", embedding_l2=self.embedding_l2, linear_l2=self.linear_l2, cache_gb=self.cache_gb)
        expect_range("the job", below=1, average=self.average, validation=self.validation_share or 0)
        expect_range("the job", seed=self.seed)
        if self.learning_rate is not None:
            expect_positive("the job", learning_rate=self.learning_rate)
        if self.memory_mb < _LEAST_MEGABYTES:
            raise JobError(f"the memory limit must be at least {_LEAST_MEGABYTES} MB, not {self.memory_mb}")

    @property
    def labels(self) -> tuple[Label, ...]:
        """`label`, always as declarations."""
        given = [self.label] if isinstance(self.label, str | Label) else self.label
        return tuple(Label(each) if isinstance(each, str) else each for each in given)

    @property
    def retrieves(self) -> bool:
        """Whether the model finds items for a user, rather than scoring rows."""
        return isinstance(self.model, str) and self.model.lower() in RETRIEVERS

    @property
    def validation_share(self) -> float | None:
        """The share of the rows that is held out, or None if `validation` is data of its own."""
        return self.validation if isinstance(self.validation, int | float) else 0 if self.validation is None else None

    @property
    def reading_memory(self) -> int:
        """Bytes for counting and shuffling."""
        return (self.memory_mb - BASE_MEGABYTES) * 10**6 // 2

    def open(self, source: Any) -> Table:
        """`source` as a table, read with this job's options."""
        options = asdict(self.reading)
        if options["header"] is None and any(not re.fullmatch(r"c\d+", each.name) for each in self.labels):
            options["header"] = True  # Only a header could name such a label.
        return open_table(source, **options)

    def spec(self, table: Table) -> Spec:
        """The declared features, and those inferred from the start of `table`."""
        apart = [*(label.name for label in self.labels), *filter(None, [self.weight])]
        require_columns(table.name, table.columns, apart)
        ignored = [self.ignore] if isinstance(self.ignore, str) else self.ignore
        if {*ignored, *(each.source for each in self.features if not isinstance(each, Cross))} - {*table.columns}:
            table.find_all_columns()
        require_columns(table.name, table.columns, ignored)
        table.refuses_new_names = self.infer
        declared = with_item(self.features, self.labels) if self.retrieves else self.features
        features = infer(table, declared, [*apart, *ignored]) if self.infer else declared
        if self.retrieves:  # The first id on the item side is the one that a model finds.
            item = declared[0].name
            spec = Spec(tuple(sorted(features, key=lambda each: each.name != item)), (), self.weight, item)
        else:
            spec = Spec(tuple(features), self.labels, self.weight)
        table.require(spec.columns)
        return spec

    def preparation(self, progress: Progress | None = None) -> Preparation:
        """What fits the features and encodes the rows for training."""
        spec = self.spec(table := self.open(self.data))
        for role, source in (("test", self.test), ("validation", self.validation)):
            check_held_out(self.data, source, role)
        return Preparation(
            table,
            spec,
            self.open(self.validation) if self.validation_share is None else self.validation_share,
            self.reading_memory,
            self.reading.on_bad_row == "skip",
            spec.named.keys() - {spec.item, *(each.name for each in self.features)},
            progress,
        )


def check_held_out(data: Any, held_out: Any, role: str) -> None:
    """A folder or a glob easily takes in the test file too. Naming the very same files twice is no accident."""
    if all(isinstance(each, str | os.PathLike) for each in (data, held_out)):
        ours, theirs = (
            {file.name if "://" in file.name else os.path.realpath(file.name) for file in stored_files(each)}
            for each in (data, held_out)
        )
        if ours != theirs and (shared := ours & theirs):
            raise JobError(
                f"{min(shared)}: is in both the training data and the {role} data, so the model would learn from the "
                "rows that judge it; move the file, or choose the others with a glob"
            )

"""What a user says about columns. A feature reads the column of its own name unless it has a `column`."""

from __future__ import annotations

from collections import Counter
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Literal, NoReturn, get_args

from oarlock.data.documents import typed
from oarlock.errors import JobError

Scale = Literal["auto", "standard", "log", "none", "omit"]
Fallback = Literal["unknown", "missing"]
Task = Literal["auto", "binary", "multiclass", "regression"]

TIME_PARTS = {"hour": 24, "weekday": 7, "day": 31, "month": 12}
MAX_LIST_LENGTH = 100_000
MAX_ROWS = 2**31 - 1
"""Of the table that all fields share. The cache keeps ids in 32 bits."""


@dataclass(frozen=True)
class Declaration:
    name: str

    def refuse(self, fault: str) -> NoReturn:
        raise JobError(f"{self.name}: {fault}")

    def expect_choice(self, option: str, choices: tuple[str, ...]) -> None:
        if (given := getattr(self, option)) not in choices:
            self.refuse(f"{option} must be one of {', '.join(filter(None, choices))}, not {given!r}")

    def expect_whole(self, option: str, least: int, most: int = MAX_ROWS) -> None:
        if not isinstance(given := getattr(self, option), int) or not least <= given <= most:
            self.refuse(f"{option} must be a whole number from {least} to {most:,}, not {given!r}")

    def options(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        given = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        return {
            each.name: given[each.name]
            for each in fields(self)[1:]
            if each.default is MISSING or given[each.name] != each.default
        }


@dataclass(frozen=True)
class Feature(Declaration):
    kind: ClassVar[str]
    _: KW_ONLY
    column: str = ""
    side: str = ""
    """Either "user" or "item", for models that treat the two apart."""

    def __post_init__(self) -> None:
        self.expect_choice("side", ("", "user", "item"))

    @property
    def source(self) -> str:
        return self.column or self.name

    @property
    def sources(self) -> list[str]:
        return [self.source]


@dataclass(frozen=True, kw_only=True)
class Number(Feature):
    """Gives its scaled value, its quantile's bucket and its floor(ln²) bucket. Each can be left out."""

    kind = "number"
    scale: Scale = "auto"
    """With "standard" the mean is 0 and the deviation 1. "log" takes logs first, as "auto" does if they are skewed."""
    quantiles: int = 32
    log_buckets: bool = True
    place: int | None = None
    """In a column of lists, which item it is, from 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect_choice("scale", get_args(Scale))
        self.expect_whole("quantiles", 0, 10_000)
        if self.place is not None:
            self.expect_whole("place", 0)
        if self.scale == "omit" and not self.bucket_kinds:
            self.refuse("its value and both of its buckets are left out; keep one, or remove the feature")

    @property
    def bucket_kinds(self) -> list[str]:
        """The buckets that it gives beside its value: `"quantile"`, `"log"`, both or neither."""
        return ["quantile"] * bool(self.quantiles) + ["log"] * self.log_buckets


@dataclass(frozen=True, kw_only=True)
class Category(Feature):
    """One key a row. It has a vocabulary, unless it is hashed into `hash_buckets` or `shares` another's."""

    kind = "category"
    min_count: int = 10
    max_size: int = 1_000_000
    hash_buckets: int = 0
    fallback: Fallback = "unknown"
    """The row for a value outside the vocabulary: one of its own, or that of a missing value."""
    shares: str = ""
    vectors: str = ""
    """A table of keys and then numbers, from which those keys' embeddings start."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect_choice("fallback", get_args(Fallback))
        self.expect_whole("min_count", 1)
        self.expect_whole("max_size", 1)
        self.expect_whole("hash_buckets", 0)
        if self.owner != self.name and (own := self.options().keys() & {"hash_buckets", "vectors", "max_size"}):
            self.refuse(f"it uses the rows of {self.owner}, so set {min(own)} there")
        if self.hash_buckets and self.vectors:
            self.refuse("pretrained vectors need a vocabulary; remove hash_buckets")

    @property
    def owner(self) -> str:
        """The feature whose rows it uses."""
        return self.shares or self.name


@dataclass(frozen=True, kw_only=True)
class Multi(Category):
    """Any number of keys a row, as a list or as text between separators. The last `max_length` count."""

    kind = "multi"
    separator: str = "|"
    max_length: int = 50
    values: str = ""
    """A column with a number for each key, which multiplies the key's row."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect_whole("max_length", 1, MAX_LIST_LENGTH)
        if not self.separator:
            self.refuse('the separator is empty; write a space as " "')

    @property
    def sources(self) -> list[str]:
        """The columns that it reads: its keys', and their values' if it has them."""
        return [self.source, *filter(None, [self.values])]


@dataclass(frozen=True, kw_only=True)
class History(Multi):
    """A behaviour sequence, oldest first, `of` the keys that the candidate's category holds."""

    kind = "history"
    of: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.values:
            self.refuse("only a multi's keys can have values, and this is a history")

    @property
    def owner(self) -> str:
        return self.shares or self.of


@dataclass(frozen=True, kw_only=True)
class Time(Feature):
    """An id for each of its `parts`, in UTC."""

    kind = "time"
    parts: tuple[str, ...] = ("hour", "weekday")
    day_first: bool | None = None
    """How to read 01/02/2024."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "parts", tuple(self.parts))
        if not self.parts or set(self.parts) - TIME_PARTS.keys():
            self.refuse(f"parts must be some of {', '.join(TIME_PARTS)}, not {list(self.parts)}")


@dataclass(frozen=True, kw_only=True)
class Cross(Feature):
    """One id for each combination `of` other features' ids, hashed if there are more than `hash_buckets`."""

    kind = "cross"
    of: tuple[str, ...]
    hash_buckets: int = 100_000

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "of", (self.of,) if isinstance(self.of, str) else tuple(self.of))
        self.expect_whole("hash_buckets", 1)
        if len(self.of) < 2:
            self.refuse("a cross is of two features or more, as in: of: [city, device]")


@dataclass(frozen=True)
class Label(Declaration):
    """A column to predict. By default its task follows from its values."""

    task: Task = "auto"
    positive: str = ""
    """Of two classes, the one whose probability is the score."""

    def __post_init__(self) -> None:
        self.expect_choice("task", get_args(Task))
        if self.positive and self.task not in ("auto", "binary"):
            self.refuse(f"only a binary label has a positive class, and this one's task is {self.task}")


KINDS: dict[str, type[Feature]] = {each.kind: each for each in (Number, Category, Multi, History, Time, Cross)}


@dataclass(frozen=True)
class Spec:
    """Everything that is read from a table."""

    features: tuple[Feature, ...]
    labels: tuple[Label, ...]
    weight: str = ""
    item: str = ""
    """For retrieval, the category to find. It stands for the label, and scoring reads nothing on the item side."""

    def __post_init__(self) -> None:
        named = self.named
        for group in (self.features, self.labels):
            for name, uses in Counter(each.name for each in group).items():
                if uses > 1:
                    raise JobError(f"{name} is declared {uses} times; a second feature needs its own name and a column")
        if not self.columns:
            raise JobError("there are no features; the data needs a column beside the label")
        for feature in self.features:
            if not isinstance(feature, Cross) and any(label.name in feature.sources for label in self.labels):
                feature.refuse("a label cannot also be a feature")
            if isinstance(feature, Category):
                owner = named.get(feature.owner)
                if not isinstance(owner, Category) or owner.owner != owner.name:
                    feature.refuse(f"{feature.owner} must be a category with rows of its own, to share them")
            if isinstance(feature, History):
                candidate = named.get(feature.of)
                if type(candidate) is not Category or candidate.owner != feature.owner:
                    feature.refuse(f"the candidate {feature.of} must be a category that has the same rows")
            if isinstance(feature, Cross):
                self.crossed_fields(feature)

    @cached_property
    def named(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self.features}

    @cached_property
    def numbers(self) -> list[Number]:
        return [each for each in self.features if isinstance(each, Number)]

    @cached_property
    def times(self) -> list[Time]:
        return [each for each in self.features if isinstance(each, Time)]

    @cached_property
    def categories(self) -> list[Category]:
        """Those with one key a row."""
        return [each for each in self.features if type(each) is Category]

    @cached_property
    def lists(self) -> list[Multi]:
        return [each for each in self.features if isinstance(each, Multi)]

    def owner_of(self, feature: Category) -> Category:
        owner = self.named[feature.owner]
        assert isinstance(owner, Category)
        return owner

    def crossed_fields(self, cross: Cross) -> list[str]:
        """A number or a time stands for its first id field, unless the cross names one, such as `when.weekday`."""
        ids: dict[str, str] = {}
        for each in self.features:
            parts = each.bucket_kinds if isinstance(each, Number) else each.parts if isinstance(each, Time) else ()
            if names := [each.name] if type(each) is Category else [f"{each.name}.{part}" for part in parts]:
                ids |= {each.name: names[0]} | dict(zip(names, names, strict=True))
        if others := [name for name in cross.of if name not in ids]:
            cross.refuse(f"{others[0]} cannot be crossed: it must be a category, a time, or a number with buckets")
        return [ids[name] for name in cross.of]

    @cached_property
    def columns(self) -> list[str]:
        """Those that scoring needs."""
        read = (each for each in self.features if not isinstance(each, Cross))
        return list(dict.fromkeys(name for it in read if not (self.item and it.side == "item") for name in it.sources))

    @cached_property
    def item_columns(self) -> list[str]:
        """Those that a retrieval model needs only to learn."""
        read = (each for each in self.features if not isinstance(each, Cross))
        return list(dict.fromkeys(name for it in read if self.item and it.side == "item" for name in it.sources))

    @property
    def labelled_columns(self) -> list[str]:
        extra = [*(label.name for label in self.labels), *filter(None, [self.weight])]
        return list(dict.fromkeys([*self.columns, *self.item_columns, *extra]))

    def to_json(self) -> dict[str, Any]:
        return {
            "features": [{"kind": each.kind, **vars(each)} for each in self.features],
            "labels": [vars(each) for each in self.labels],
            "weight": self.weight,
            "item": self.item,
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Spec:
        features = [typed(KINDS[(options := dict(each)).pop("kind")], options) for each in saved["features"]]
        labels = typed(tuple[Label, ...], saved["labels"])
        return Spec(tuple(features), labels, typed(str, saved["weight"]), typed(str, saved["item"]))

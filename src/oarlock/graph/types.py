"""The type of a value: a shape and an element type."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from oarlock.errors import GraphError
from oarlock.graph.sizes import Shape, Size, product, terms_of

Array: TypeAlias = NDArray[Any]
Name = TypeVar("Name")

HALVES = ("float16", "bfloat16")
"""Types to store and to multiply in. All other arithmetic on them is done in float32, and its result rounded."""
FLOATS = (*HALVES, "float32", "float64")
INTEGERS = ("uint8", "int32", "int64")
NUMBERS = (*INTEGERS, *FLOATS)
DTYPES = ("bool", *NUMBERS)  # In order of promotion.

MAX_RANK = 16
MAX_ELEMENTS = 2**48  # Keeps every byte offset far inside 64 bits.


def known_to_numpy(dtype: Name) -> Name:
    """NumPy learns the name bfloat16 from an import that takes longer than all of Oarlock's, so it waits for a use."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401
    return dtype


def float_limits(dtype: str) -> np.finfo[Any]:
    if dtype != "bfloat16":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def kind_of(array: Array) -> str:
    """NumPy's letter for the kind of element, which NumPy does not give for bfloat16."""
    return "f" if array.dtype.name in HALVES else array.dtype.kind


def converted(array: Array, dtype: str) -> Array:
    """`astype`, which by itself would round twice on the way to bfloat16: first to float32."""
    if dtype == "bfloat16" and array.dtype.kind in "iuf" and not np.can_cast(array.dtype, np.float32):
        wide = array.astype(np.float64)
        near = np.asarray(wide, np.float32)
        # Rounding to odd keeps what the second rounding needs to know.
        odd = (near.view(np.uint32) - (abs(near) > abs(wide))) | (near != wide)
        array = np.asarray(odd, np.uint32).view(np.float32)
    return array.astype(known_to_numpy(dtype))


@lru_cache(1024)
def _shape_fault(shape: Shape) -> str | None:
    if any(isinstance(size, int) and size < 0 for size in shape):
        return "{} has a negative size"
    if len(shape) > MAX_RANK:
        return f"a value may have up to {MAX_RANK} axes, not {len(shape)}"
    if any(abs(scale) > MAX_ELEMENTS for _, scale in terms_of(product(size or 1 for size in shape))):
        return "{} has more than 2**48 elements"
    return None


@dataclass(frozen=True, repr=False)
class Type:
    shape: Shape
    dtype: str

    def __post_init__(self) -> None:
        given: object = self.dtype
        if isinstance(given, np.dtype) or (isinstance(given, type) and issubclass(given, np.generic)):
            object.__setattr__(self, "dtype", np.dtype(given).name)  # It equals its name, but hashes differently.
        if known_to_numpy(self.dtype) not in DTYPES:
            raise GraphError(f"{self.dtype!r} is not an element type; use one of {', '.join(DTYPES)}")
        if fault := _shape_fault(tuple(self.shape)):
            raise GraphError(fault.format(self))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether `shape` agrees with all the sizes that are fixed."""
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == self.rank and all(size == got for size, got in pairs if isinstance(size, int))

    def resized(self, axis: int, *sizes: Size) -> Type:
        """This type with `axis` replaced by any number of axes."""
        return Type((*self.shape[:axis], *sizes, *self.shape[axis + 1 :]), self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

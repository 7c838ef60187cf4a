"""Casts to and from 16-bit floats, on their bits. LLVM's own casts call helpers that may be missing."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oarlock.backends.cpu.emit.code import Reg

_MAGNITUDE = 0x7FFFFFFF
_REBIAS = (127 - 15) << 23
_DROPPED_BITS = {"bfloat16": 16, "float16": 13}


def widened(bits: Reg, dtype: str) -> Reg:
    """The float32 for the 16 bits at the low end of an int32."""
    if dtype == "bfloat16":
        return (bits << 16).bits("float32")
    size = bits & 0x7FFF
    normal = (size << 13) + (size >= 0x7C00).choose(2 * _REBIAS, _REBIAS).to("int32")
    subnormal = (size.to("float32") * 2.0**-24).bits("int32")
    return ((size < 0x400).choose(subnormal, normal) | ((bits ^ size) << 16)).bits("float32")


def rounded(x: Reg, dtype: str) -> Reg:
    """An int32 whose low 16 bits are the nearest `dtype`, with ties to even."""
    x = _rounded_to_odd(x.to("float64")) if x.dtype in ("float64", "int32", "int64") else x.to("float32")
    bits, dropped = x.bits("int32"), _DROPPED_BITS[dtype]

    def nearest(exact: Reg) -> Reg:
        return (exact + ((1 << dropped - 1) - 1) + ((exact >> dropped) & 1)) >> dropped

    if dtype == "bfloat16":
        return x.differs(x).choose(0x7FC0, nearest(bits))
    size = bits & _MAGNITUDE
    normal = x.code.least(nearest(size - _REBIAS), 0x7C00)
    # Beside one half, float32 has the spacing of float16's subnormals, so adding it rounds.
    subnormal = (size.bits("float32") + 0.5).bits("int32") & 0xFFFF
    magnitude = x.differs(x).choose(0x7E00, (size < _REBIAS + (1 << 23)).choose(subnormal, normal))
    return magnitude | ((bits ^ size) >> 16)


def _rounded_to_odd(wide: Reg) -> Reg:
    """A float32 that rounds to 16 bits as `wide` itself does."""
    near = wide.to("float32")
    back, code = near.to("float64"), wide.code
    overshot = code.intrinsic("fabs", back) > code.intrinsic("fabs", wide)
    return ((near.bits("int32") - overshot.to("int32")) | back.differs(wide).to("int32")).bits("float32")

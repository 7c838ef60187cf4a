"""From LLVM IR to object code, kept on disk, and from there into this process."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import sys
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from oarlock.backends.cpu.target import Target
from oarlock.caching import Shelf

OBJECTS = Shelf("object", 256 << 20)
_library_numbers = itertools.count()
_linking = threading.Lock()


def _machine(target: Target, *, for_jit: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # "jitdefault" also makes Windows objects ELF, which is what the JIT's loader handles best.
    placement = {"codemodel": "jitdefault", "jit": True} if for_jit else {"codemodel": "small", "reloc": "pic"}
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, 2, **placement)


def compile_object(ir: str, target: Target, *, for_jit: bool = False, prefix: str = "") -> bytes:
    """`prefix` goes before the name of each function that the object exports."""
    machine, module = _optimized(ir, target, for_jit=for_jit)
    for function in module.functions if prefix else ():
        if function.linkage == llvm.Linkage.external and not function.is_declaration:
            function.name = prefix + function.name
    return bytes(machine.emit_object(module))


def compile_assembly(ir: str, target: Target) -> str:
    machine, module = _optimized(ir, target, for_jit=False)
    return str(machine.emit_assembly(module))


def _optimized(ir: str, target: Target, *, for_jit: bool) -> tuple[Any, Any]:
    machine = _machine(target, for_jit=for_jit)
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return machine, module


def cached_object(ir: str, target: Target) -> bytes:
    """By its IR, so that it also serves for other weights, and after an edit of Oarlock that leaves the IR alone."""
    key = f"{llvm.llvm_version_info} {target} {hashlib.sha256(ir.encode()).hexdigest()}"
    if stored := OBJECTS.read(key):
        return bytes(stored)
    OBJECTS.write(key, image := compile_object(ir, target, for_jit=True))
    return image


@cache
def _jit(target: Target) -> Any:
    return llvm.create_lljit_compiler(_machine(target, for_jit=True))


class Library:
    """Loaded code. Its functions are valid for as long as it is referenced."""

    def __init__(self, image: bytes, target: Target, names: Sequence[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(image)
        for name in names:
            builder.export_symbol(name)
        if sys.platform == "win32":  # A function with a large frame calls this to grow the stack.
            builder.import_symbol("__chkstk", ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p).value)
        with _linking:
            self._tracker = builder.link(_jit(target), f"oarlock{next(_library_numbers)}")

    def function(self, name: str, returns: Any, *parameters: Any) -> Any:
        """Calling it releases the GIL."""
        return ctypes.CFUNCTYPE(returns, *parameters)(self._tracker[name])

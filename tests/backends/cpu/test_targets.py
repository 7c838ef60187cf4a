"""The same step for other systems, and for each width of vector on this one."""

import re

import numpy as np
import pytest

import oarlock as ok
from oarlock import models, nn
from oarlock.backends.cpu.emit.blocking import Tile, register_shapes
from oarlock.backends.cpu.emit.module import Module
from oarlock.backends.cpu.emit.step import emit_step
from oarlock.backends.cpu.emit.team import export_assist
from oarlock.backends.cpu.emit.tiles import multiply_tile
from oarlock.backends.cpu.machine_code import compile_assembly, compile_object
from oarlock.backends.cpu.plan.program import plan_program
from oarlock.backends.cpu.preparation import prepare
from oarlock.backends.cpu.target import Target, _detected, arm_target, x86_target
from oarlock.features import Fields
from oarlock.graph.ops.elementwise import FUNCTIONS, apply
from oarlock.interop.c.platforms import find_platform

TARGETS = {
    "windows": (x86_target("x86_64-pc-windows-msvc", "avx2"), b"\x64\x86"),
    "windows-jit": (x86_target("x86_64-pc-windows-msvc-elf", "avx512"), b"\x7fELF"),
    "windows-bf16": (
        Target("x86_64-pc-windows-msvc", "znver4", "+avx,+avx2,+fma,+avx512f,+avx512bf16"),
        b"\x64\x86",
    ),
    "macos-intel": (x86_target("x86_64-apple-macosx11.0", "sse4"), b"\xcf\xfa\xed\xfe\x07"),
    "macos-arm": (arm_target("arm64-apple-macosx11.0"), b"\xcf\xfa\xed\xfe\x0c"),
    "linux-arm": (arm_target("aarch64-unknown-linux-gnu"), b"\x7fELF"),
    "linux-arm32": (arm_target("armv7-unknown-linux-gnueabihf"), b"\x7fELF\x01"),
}
# Division and conversion of 64-bit integers, from the C compiler's own library.
ARM32_HELPERS = {f"__aeabi_{name}" for name in ("ldivmod", "uldivmod", "l2f", "l2d", "f2lz", "d2lz")}


def wide_step():
    """A training step with a table, a loop and its gradient, and every element-wise function."""
    with ok.namespace():
        fields = Fields(models.slot_layout(50, 3, 2))
        model = models.ClickModel(models.xdeepfm(fields, width=5, cin=(7, 6, 4), deep=(33,)))
        steps = ok.input("steps", ("time", "batch", 3))
        cell = nn.Linear(3)
        last, _ = ok.scan(lambda h, x: (ok.tanh(cell(h) + x), None), steps[0], steps)
    loss = model.loss + last.mean()
    x = ok.input("x", ("batch", 19))
    outputs = {"loss": loss, "order": ok.argsort(x)}
    for name, row in FUNCTIONS.items():
        operand = (x + 1).astype(row.dtypes[-1]) if "float32" in row.dtypes else (x * 9).astype("int64")
        outputs[name] = apply(name, *[operand, operand[::-1]][: row.arity])
    return ok.Program(outputs, ok.optim.Adam().updates(loss))


def half_step():
    """Products and casts in both 16-bit types, for which LLVM would call helpers of its own."""
    outputs = {}
    for dtype in ("bfloat16", "float16"):
        x, y = (ok.input(f"{name}_{dtype}", ("batch", 33), dtype) for name in "xy")
        outputs |= {
            f"rows_{dtype}": ok.einsum("mk,nk->mn", x, y),
            f"columns_{dtype}": ok.einsum("km,kn->mn", x, y),
            f"cast_{dtype}": (ok.tanh(x).astype("float64") + y.sum()).astype(dtype),
        }
    return ok.Program(outputs)


def called_but_not_defined(assembly):
    called = re.findall(r"^\s*(?:callq?|jmp|bl|b)\s+([A-Za-z_][\w.$]*)", assembly, re.MULTILINE)
    return set(called) - set(re.findall(r"^([\w.$]+):", assembly, re.MULTILINE))


def allowed_calls(target):
    return {"__chkstk"} if "windows" in target.triple else ARM32_HELPERS if target.is_arm32 else set()


@pytest.mark.parametrize("name", [name for name in TARGETS if name != "windows-bf16"])
def test_a_step_compiles_for_each_system_and_calls_no_library(name):
    target, magic = TARGETS[name]
    helpers = Module(target)
    export_assist(helpers)
    for ir in (emit_step(plan_program(wide_step()), target).ir, str(helpers)):
        assembly = compile_assembly(ir, target)
        assert called_but_not_defined(assembly) <= allowed_calls(target)
        assert ("ldmxcsr" if target.is_x86 else "fpscr" if target.is_arm32 else "FPCR") in assembly
        assert compile_object(ir, target).startswith(magic)


@pytest.mark.parametrize("name", ["windows", "windows-bf16", "macos-intel", "macos-arm"])
def test_16_bit_kernels_compile_for_windows_and_macos_and_call_no_library(name):
    target, magic = TARGETS[name]
    ir = prepare(half_step(), {}, target).emitted.ir
    assembly = compile_assembly(ir, target)
    assert called_but_not_defined(assembly) <= allowed_calls(target)
    assert ("vdpbf16ps" in assembly) == (name == "windows-bf16")
    assert compile_object(ir, target).startswith(magic)


def test_an_arm_host_gets_the_code_that_is_tested_under_qemu(monkeypatch):
    monkeypatch.setattr("llvmlite.binding.get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_name", lambda: "neoverse-v2")
    assert _detected.__wrapped__() == find_platform("linux-arm64").target


def test_a_library_call_would_be_noticed():
    ir = "define float @f(float %x) { %y = call float @llvm.exp(float %x)\n ret float %y }"
    for target, _ in TARGETS.values():
        assert {name.lstrip("_") for name in called_but_not_defined(compile_assembly(ir, target))} == {"expf"}


@pytest.mark.parametrize(
    "target",
    [
        *(x86_target("x86_64-linux-gnu", isa) for isa in ("sse4", "avx2", "avx512")),
        *(TARGETS[name][0] for name in ("linux-arm", "linux-arm32")),
    ],
)
def test_tiles_stay_in_registers(target):
    for rows, vectors in register_shapes(target):
        module, columns = Module(target), vectors * target.lanes()
        module.export(multiply_tile(target, "float32", Tile(rows, columns), columns), "tile")
        assert not re.findall(
            r"(?:16|32|64)-byte (?:Folded )?Spill", re.sub(r"stp\s+[dx].*", "", compile_assembly(str(module), target))
        )


def test_each_width_of_vector_agrees_with_the_reference(isa):
    generator = np.random.default_rng(0)
    program = wide_step()
    executors = [ok.Executor(backend) for backend in ("cpu", "reference")]
    for batch in (37, 1, 8):
        feeds = {
            name: generator.random([size if isinstance(size, int) else batch for size in x.shape])
            for name, x in program.inputs.items()
        }
        feeds["ids"] = generator.integers(50, size=(batch, 3))
        found, expected = (executor.run(program, feeds) for executor in executors)
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], 1e-5, 1e-6, err_msg=name)
    for name, expected in executors[1].scope.items():
        np.testing.assert_allclose(executors[0].scope[name], expected, 1e-4, 1e-5, err_msg=name)

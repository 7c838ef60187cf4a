"""The exported folder, as a C programmer meets it."""

import re
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock import models, nn
from oarlock.errors import ExportError, FeedError
from oarlock.features import Fields
from oarlock.graph.types import HALVES
from oarlock.interop.c import library
from oarlock.interop.c.platforms import TARGETS
from oarlock.interop.c.weights_file import WeightsFile
from oarlock.runtime.feeds import with_ragged_unpacked
from tests.backends.cpu.test_targets import ARM32_HELPERS
from tests.interop.c.programs import (
    ARM,
    BAD_ID,
    BAD_INPUT,
    HERE,
    NO_RESOURCES,
    VALGRIND,
    Driver,
    build,
    call,
    model_of,
)
from tests.models.test_zoo import MIXED


def linear(seed=0, width=3):
    with ok.namespace():
        return model_of({"y": nn.Linear(width)(ok.input("x", ("batch", 3)))}, ok.Scope(seed=seed))


def example_of(folder, target="host", *options):
    return [*build(folder, folder / "example.c", target, *options), folder / "model.weights", folder / "samples.bin"]


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """An export for any x86-64, since valgrind has no AVX-512, and its example as CMake builds it."""
    with ok.namespace():
        model = model_of({"score": nn.sigmoid(models.ZOO["deepfm"](Fields(MIXED), 1, width=4, deep=(24, 9)))})
    folder = tmp_path_factory.mktemp("点击 log") / "library"
    assert ok.export(model, folder, "c", target="x86-64").replay.batch_sizes == [1, 1000]
    call("cmake", "-S", folder, "-B", built := folder.with_name("build"))
    call("cmake", "--build", built)
    return [built / "example", folder / "model.weights", folder / "samples.bin"]


@pytest.mark.parametrize("threads", [(8, 1), (2, 4)], ids=["eight callers", "helpers"])
def test_the_example_is_clean_under_valgrind(clicks, threads):
    for under in ([], [*VALGRIND, "--fair-sched=yes"]):
        assert float(call(*under, *clicks, *threads).stdout.split()[-1]) < 1e-6


def test_eight_callers_share_nothing_that_is_written(clicks):
    call("valgrind", "-q", "--tool=helgrind", "--error-exitcode=9", *clicks, 8)


def test_the_example_fails_on_a_wrong_score(clicks, tmp_path):
    (tmp_path / "wrong").write_bytes(clicks[2].read_bytes()[:-4] + np.float32(0.123).tobytes())
    assert float(call(*clicks[:2], tmp_path / "wrong", status=1).stdout.split()[-1]) > 0.1


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda good: good[:-1], "have the wrong length"),
        (lambda good: good[:20], "are not a file that Oarlock exported"),
        (lambda good: b"", "it is empty"),
        (lambda good: good[:100] + bytes([good[100] ^ 4]) + good[101:], "are damaged"),
        (lambda good: good[:10] + b"?" + good[11:], "are of another export"),
        (None, "No such file"),
    ],
)
def test_bad_weights_are_refused(clicks, tmp_path, spoil, fault):
    if spoil:
        (tmp_path / "bad").write_bytes(spoil(clicks[1].read_bytes()))
    assert fault in call(clicks[0], tmp_path / "bad", clicks[2], status=1).stderr.decode()


@pytest.mark.parametrize("target", ["x86-64", "linux-armv7"])
def test_weights_load_from_a_buffer_at_any_address(tmp_path, target):
    ok.export(model := linear(), folder := tmp_path / "library", "c", target=target)
    under = () if target in ARM else VALGRIND
    printed = call(*under, *build(folder, HERE / "loading.c", target), folder / "model.weights").stdout.split()
    np.testing.assert_allclose(list(map(float, printed)), [model.predict({"x": [[1, 2, 3]]})["y"][0, 0]] * 5, 1e-6)


def test_every_size_offset_and_id_is_checked(tmp_path):
    words, x = ok.ragged_input("words", (), "int64"), ok.input("x", ("batch", "width"))
    table = ok.Parameter("table", ("height", 2))
    outputs = {"y": words.map(lambda ids: table[ids]).sum() + x[:, 1:3], "distinct": ok.unique(words.rows)[0]}
    outputs["square"] = (x[:, :, None] * x[:, None] + table.sum()).sum()
    model = model_of(outputs, ok.Scope({"table": np.arange(10, dtype=np.float32).reshape(5, 2)}))
    given = {"words": [np.array([4, 1, 4]), np.array([0])], "x": np.ones((2, 3), np.float32)}
    good, driver = with_ragged_unpacked(model.program, given), Driver(model, tmp_path / "library", "x86-64")
    none = {"words.rows": np.zeros(0, np.int64), "words.offsets": np.zeros(1, np.int64), "x": good["x"][:0]}

    def changed(name, array, **shapes):
        return driver.tensors(good | {name: None if array is None else np.asarray(array)}, **shapes)

    for fault in ({"x": np.ones((3, 3))}, {"x": np.ones((2, 2))}, {"words.offsets": [0, 5, 4]}):
        with pytest.raises(FeedError):
            model.predict(good | fault)
    mistakes = {
        changed("x", np.ones((2, 3))): (BAD_INPUT, r"x wants float32\[batch, width\], got another element type"),
        changed("x", good["x"][0]): (BAD_INPUT, "got the rank 1"),
        changed("x", np.ones((3, 3), np.float32)): (BAD_INPUT, "got 3 on axis 0, when batch = "),
        changed("x", good["x"][:, :2]): (BAD_INPUT, "slice reaches outside its input, when .*width = 2"),
        changed("x", good["x"], x=(2, -1)): (BAD_INPUT, "got -1 on axis 1"),
        changed("x", good["x"], x=(2, 2**62)): (BAD_INPUT, "on axis 1"),
        changed("x", good["x"], x=(2, 2**32)): (BAD_INPUT, r"more than 2\*\*48 elements"),
        changed("x", None, x=(2, 3)): (BAD_INPUT, "NULL"),
        changed("words.offsets", good["words.offsets"][:0]): (BAD_INPUT, "words.offsets wants"),
        **{changed("words.offsets", each): (BAD_INPUT, "start at 0") for each in ([1, 3, 4], [0, 5, 4], [0, 3, 9])},
        **{changed("words.rows", [0, id_, 0, 0]): (BAD_ID, f"id {id_} .* 5 rows") for id_ in (5, -1, 2**32)},
        driver.limit(100) + driver.tensors(good) + driver.limit(10**6): (NO_RESOURCES, "use smaller batches"),
    }
    *refused, after, empty = driver.ask(*mistakes, driver.tensors(good), driver.tensors(none), under=VALGRIND)
    for reply, (status, pattern) in zip(refused, mistakes.values(), strict=True):
        assert (reply.status, bool(re.search(pattern, reply.message))) == (status, True), reply.message
    for reply, feeds in ((after, good), (empty, none)):
        for name, expected in model.predict(feeds).items():
            np.testing.assert_array_equal(reply.outputs[name], expected, strict=True)


@pytest.mark.parametrize(
    ("target", "enough", "too_old", "lacks"),
    [
        ("x86-64", "Nehalem", "core2duo", "SSE4.2"),
        ("x86-64-avx2", "Haswell", "IvyBridge", "AVX2; export it with --target linux-x86_64"),
        ("x86-64-avx512", None, "Haswell", "AVX-512"),
        ("linux-armv7", "cortex-a8", "cortex-a15,neon=off", "NEON"),
    ],
)
def test_an_older_processor_gets_a_message_and_no_crash(tmp_path, target, enough, too_old, lacks):
    ok.export(linear(), folder := tmp_path / "library", "c", target=target)
    emulator, *example = [*([] if target in ARM else ["qemu-x86_64"]), *example_of(folder, target)]
    assert f"this processor lacks {lacks}" in call(emulator, "-cpu", too_old, *example, status=1).stderr.decode()
    if enough:
        call(emulator, "-cpu", enough, *example)


@pytest.mark.parametrize(
    ("target", "linux"),
    [("android-arm64-v8a", "linux-arm64"), ("android-armeabi-v7a", "linux-armv7"), ("android-x86_64", "host")],
)
def test_androids_objects_fit_in_a_shared_library_and_run(tmp_path, target, linux):
    """With Linux's compilers. No float crosses the object's boundary, so ARMv7's two conventions can be mixed."""
    with ok.namespace():
        model = model_of({"y": ok.sin(nn.MLP([9, 5])(ok.input("x", ("batch", 3))))})
    folder = tmp_path / "library"
    assert ok.export(model, folder, "c", target=target).replay is None
    needed = set(call("nm", "-uj", folder / "model_kernels.o").stdout.decode().split())
    assert needed <= (ARM32_HELPERS if "v7" in target else set())
    build(folder, folder / "example.c", linux, "-shared", "-fPIC", "-Wl,-z,text,--no-warn-mismatch")
    call(*example_of(folder, linux, "-Wl,--no-warn-mismatch"), 2, 2)


def test_a_compiler_for_another_target_is_refused(tmp_path):
    ok.export(linear(), tmp_path / "library", "c", target="aarch64")
    assert b"exported for linux-arm64" in call("gcc", "-fsyntax-only", tmp_path / "library/model.c", status=1).stderr


@pytest.mark.parametrize(("target", "mark"), [("windows-x86_64-avx2", b"\x64\x86"), ("macos-arm64", b"\xcf\xfa")])
def test_windows_and_macos_get_objects_of_their_own_kind(tmp_path, target, mark):
    ok.export(linear(), tmp_path / "library", "c", target=target)
    assert (tmp_path / "library/model_kernels.o").read_bytes().startswith(mark)


def test_two_models_link_into_one_cpp_program(tmp_path):
    both = {"first": linear(1), "second": linear(2, width=5)}
    program = "#include <cstdio>\n" + "".join(f'#include "{name}.h"\n' for name in both) + "int main() {"
    for name, model in both.items():
        ok.export(model, tmp_path / name, "c", prefix=name)
        program += f"""{{
            {name}_weights *weights; {name}_context *context; const float x[] = {{1, 2, 3}};
            {name}_tensor input = {{x, {name.upper()}_FLOAT32, 2, {{1, 3}}}}, output;
            if ({name}_load_file("{name}/{name}.weights", 0, &weights, nullptr) ||
                {name}_create_context(weights, 1, &context, nullptr) || {name}_run(context, &input, &output, nullptr))
                return 1;
            std::printf("%.9g ", *static_cast<const float *>(output.data));
        }}"""
    (tmp_path / "main.cpp").write_text(program + "}", encoding="utf-8")
    lines = ["cmake_minimum_required(VERSION 3.16)", "project(both CXX)", "add_executable(both main.cpp)"]
    lines += [f"add_subdirectory({name})\ntarget_link_libraries(both PRIVATE {name}_library)" for name in both]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines), encoding="utf-8")
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    call("cmake", "--build", tmp_path / "build")
    printed = list(map(float, call(tmp_path / "build/both", cwd=tmp_path).stdout.split()))
    np.testing.assert_allclose(printed, [each.predict({"x": [[1, 2, 3]]})["y"][0, 0] for each in both.values()], 1e-6)


def test_state_and_16_bit_floats_pass_through_the_example(tmp_path):
    with ok.namespace():
        memory, x = nn.Memory(2, (1, 4)), ok.input("x", (1, "steps", 3))
        outputs, state = nn.LSTM(4)(ok.Ragged.from_dense(x), memory.read())
        model = model_of({"y": memory(outputs.rows, state), **{half: x.astype(half) for half in HALVES}})
    ok.export(model, folder := tmp_path / "library", "c")
    assert len(re.findall(r"MODEL_OUTPUT_\w+_NEXT,", (folder / "model.h").read_text(encoding="utf-8"))) == 2
    call(*example_of(folder))
    with pytest.raises(ExportError, match="at each run"):
        Driver(model, tmp_path / "stateful")


@pytest.mark.parametrize(("tables", "target"), [(None, "host"), ("int8", "linux-arm64"), ("float16", "linux-armv7")])
def test_a_large_table_is_read_from_the_mapped_file(tmp_path, tables, target):
    with ok.namespace():
        model = model_of({"y": nn.Embedding(40_000, 32)(ok.input("ids", ("batch", 2), "int64")).sum(1)})
    ok.export(model, folder := tmp_path / "library", "c", target=target, tables=tables)
    element_bytes = (folder / "model.weights").stat().st_size / (40_000 * 32)
    assert element_bytes == pytest.approx(np.dtype(tables or "float32").itemsize, abs=0.3)
    call(*example_of(folder, target))


def test_names_stay_text(tmp_path):
    names = ['"; */ #error\n', "??/", "%s%n", "$tables model_run", "点击", "价格", "a.b", "a b", "A_B_7", "\\"]
    model = model_of({name: ok.input(name, (f"{name} size",)) * 2 for name in names})
    driver, feeds = Driver(model, tmp_path / "library"), dict.fromkeys(names, np.ones(1, np.float32))
    good, bad = driver.ask(driver.tensors(feeds), driver.tensors(feeds | {"%s%n": np.ones(1)}))
    assert {name: array.tolist() for name, array in good.outputs.items()} == {name: [2] for name in names}
    assert bad.message.startswith("%s%n wants float32['%s%n size']")


def test_the_replay_reads_the_files_and_refuses_wrong_ones(tmp_path, monkeypatch):
    add = WeightsFile.add
    with monkeypatch.context() as patch:
        patch.setattr(WeightsFile, "add", lambda self, array: add(self, array * array.dtype.type(1.001)))
        with pytest.raises(ExportError, match=r"nothing was written: at batch 1, .* differs"):
            ok.export(linear(), tmp_path / "library", "c")
    compile_object = library.compile_object
    monkeypatch.setattr(
        library, "compile_object", lambda ir, *rest, **named: compile_object(ir.replace("fadd", "fsub"), *rest, **named)
    )
    with pytest.raises(ExportError, match="differs"):
        ok.export(linear(), tmp_path / "library", "c")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "riscv"}, "there is no target 'riscv'; choose from host, android-"),
        *(({"prefix": prefix}, "cannot be the prefix") for prefix in ("9lives", "a-b", "../up", "example", "a\n")),
        ({"prefix": "a", "format": "onnx"}, "only a C library has a prefix"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(ExportError, match=message):
        ok.export(linear(), tmp_path / "library", **{"format": "c"} | options)
    assert not list(tmp_path.iterdir())


def test_the_manual_names_every_target_and_its_programs_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/c-library.md").read_text(encoding="utf-8")
    assert [name for name in TARGETS if f"`{name.partition('-avx')[0]}`" not in manual] == []
    monkeypatch.chdir(tmp_path)
    names = {}
    with ok.namespace():
        for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
            exec(block, names)
    programs = re.findall(r"```c\n(.*?)```", manual, re.DOTALL)
    for prefix, program in zip(("words", "shop"), programs, strict=True):
        Path(f"{prefix}_main.c").write_text(program, encoding="utf-8")
        printed = call(*build(tmp_path / prefix, f"{prefix}_main.c", prefix=prefix)).stdout.split()
        np.testing.assert_allclose(list(map(float, printed)), np.ravel(names[f"{prefix}_scores"]), 0, 1e-5)

"""What the speed and the memory rest on, checked without a clock."""

import numpy as np

import oarlock as ok
from oarlock import models, nn
from oarlock.backends.cpu.plan.kernels import Contraction
from oarlock.backends.cpu.plan.program import plan_program
from oarlock.features import Fields
from oarlock.graph.sizes import resolve


def arena_bytes(program, **sizes):
    return sum(max(resolve(buffer.bytes, sizes) for buffer in slot) for slot in plan_program(program).slots)


def test_a_weight_is_updated_by_the_kernel_that_finds_its_gradient():
    loss = (nn.MLP([64, 32], name="net")(ok.input("x", ("batch", 48))) ** 2).mean()
    kernels = plan_program(ok.Program({}, ok.optim.Adam(name="adam").updates(loss))).kernels
    writes = [{buffer.port for buffer, _ in kernel.writes} for kernel in kernels if isinstance(kernel, Contraction)]
    for weight in ("net.linear_0.weight", "net.linear_1.weight"):
        assert {("state", name) for name in (weight, f"adam/{weight}/mean", f"adam/{weight}/square")} in writes


def test_a_step_needs_no_more_room_for_a_taller_table():
    def step(rows):
        model = models.ClickModel(models.deepfm(Fields(models.slot_layout(rows)), deep=[16]))
        return ok.Program({}, ok.optim.Adam().updates(model.loss))

    assert arena_bytes(step(1000), batch=64) == arena_bytes(step(50_000_000), batch=64)


def test_layers_take_turns_in_the_same_room():
    y = nn.MLP([256] * 20)(ok.input("x", ("batch", 256)))
    assert arena_bytes(ok.Program({"y": y}), batch=1000) == 2 * 1000 * 256 * 4


def test_an_outer_product_is_not_stored_for_a_contraction():
    x, h = ok.input("x", (30, 1, "batch")), ok.input("h", (200, "batch"))
    y = ok.einsum("mjk,mjr->kr", ok.input("w", (30, 200, 300)), x * h)
    assert arena_bytes(ok.Program({"y": y}), batch=1000) == 0


def test_tables_lie_beside_their_optimiser_state_and_other_programs_still_find_them():
    ids = ok.input("ids", ("batch",), "int64")
    table = nn.Embedding(1000, 5, name="table")
    executor = ok.Executor()
    before = executor.run([table(ids), table.weight.sum()], {"ids": [3, 4]})[0]
    executor.run(ok.Program({}, ok.optim.Adam(0.5, name="adam").updates(table(ids).sum())), {"ids": [3]})
    views = [
        executor.scope.view(name) for name in ("table.weight", "adam/table.weight/mean", "adam/table.weight/square")
    ]
    assert {view.strides for view in views} == {(64, 4)}
    assert np.ptp([view.ctypes.data for view in views]) == 40
    rows, total = executor.run([table(ids), table.weight.sum()], {"ids": [3, 4]})
    np.testing.assert_allclose(rows, before - [[0.5], [0]], atol=1e-6)
    np.testing.assert_allclose(total, executor.scope["table.weight"].sum(), rtol=1e-4)


def test_a_long_axis_with_much_cut_off_still_gets_a_tiled_product():
    x = ok.input("x", ("time", 64))[600:]
    kernels = plan_program(ok.Program({"y": ok.einsum("tk,uk->tu", x, x)})).kernels
    assert [type(kernel) for kernel in kernels] == [Contraction]


def test_sums_by_id_share_a_buffer_only_where_nothing_else_reads_them():
    x, ids = ok.input("x", ("batch", 100)), ok.input("ids", ("batch",), "int64")
    a, b, c = (ok.segment_sum(x * scale, ids, 50) for scale in (1, 2, 4))
    assert arena_bytes(ok.Program({"y": (a + b + c).sum()}), batch=8) < 2 * 50 * 100 * 4
    feeds = {"x": np.ones((3, 100)), "ids": [7, 0, 7]}
    for values, scales in ([a + b + c], [7]), ([a + b + c, b], [7, 2]), ([a + b, a + c, a + a], [3, 5, 2]):
        assert [each[7, 0] for each in ok.Executor().run(values, feeds)] == [2 * scale for scale in scales]

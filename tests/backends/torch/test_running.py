"""Capturing, fusing, running ahead and placing state. Marked tests also run on a real GPU when one is named."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily

import oarlock as ok
from oarlock.backends import Resident
from oarlock.backends.torch import devices, fusing, running
from oarlock.backends.torch.lanes import Lanes
from oarlock.errors import DeviceError, IdError, NonFiniteError
from oarlock.train import StepEnded
from tests.backends.torch import models
from tests.backends.torch.gpus import redirect, trace_only
from tests.backends.torch.models import assert_as_reference, batch, clicks, images, trainer

BATCHES = [batch(seed) for seed in range(6)]
X = ok.input("x", ("batch",))


@pytest.fixture
def device(request, monkeypatch):
    name = request.config.getoption("--torch-device")
    return redirect(monkeypatch, "mock" if name == "cpu" else name, request.config.getoption("--torch-stage"))


@pytest.mark.torch_backend
@pytest.mark.parametrize("model", [clicks, images])
def test_a_step_trains_as_the_reference_through_every_stage(device, model, monkeypatch, request):
    if request.config.getoption("--torch-device") != "cuda":
        trace_only(monkeypatch)
    monkeypatch.setenv("OARLOCK_GPU_STEP", "fused")
    monkeypatch.setattr(running, "FUSE_AFTER", 3)
    batches = [*BATCHES, batch(7, rows=2), BATCHES[0]]
    (trained := trainer(model)).fit(batches)
    assert_as_reference(trained, model, batches)


def test_each_step_is_one_replay_and_a_rare_size_none(gpu):
    trainer(clicks).fit([*BATCHES, batch(7, rows=2)])
    assert [graph.replays for graph in gpu.graphs] == [6]


@pytest.mark.parametrize(("room", "is_parallel"), [(1 << 30, True), (1000, False)])
def test_a_small_step_runs_side_by_side_and_a_large_one_in_turn(gpu, monkeypatch, room, is_parallel):
    monkeypatch.setattr(devices, "_MOST_LANE_BYTES", room)
    (trained := trainer(clicks)).fit(BATCHES)
    assert_as_reference(trained, clicks, BATCHES)
    (graph,) = gpu.graphs
    assert (len(list(graph.waves())) < len(graph.calls) * 0.6) == is_parallel


@pytest.mark.parametrize(("version", "waves"), [("2.14.1", [2, 1, 2, 1]), ("2.15.0", [1] * 6)])
def test_a_fused_kernel_waits_for_those_whose_buffers_it_uses(gpu, monkeypatch, version, waves):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    monkeypatch.setattr(CachingAutotuner, "run", lambda kernel, *tensors, stream: kernel.work(*tensors))

    def launch(work, changed=(), **tensors):
        meta = {"triton_meta": {"signature": tensors}, "mutated_arg_names": changed}
        CachingAutotuner.run(SimpleNamespace(work=work, **meta), *tensors.values(), stream=0)

    def unseen(work):
        """Only the graph sees it, as with a kernel of Triton's."""

        def run(*tensors):
            with _pop_mode_temporarily() if isinstance(_get_current_dispatch_mode(), Lanes) else nullcontext():
                work(*tensors)

        return run

    a, b, c = (torch.zeros(1) for _ in range(3))

    def step():
        launch(unseen(lambda x: x.fill_(1)), out_ptr0=a)
        launch(unseen(lambda x, y: torch.add(x, 1, out=y)), in_ptr0=a, out_ptr0=b)
        launch(unseen(lambda x: x.mul_(10)), ["in_ptr0"], in_ptr0=a)
        launch(unseen(lambda x: x.fill_(100)), out_ptr0=c)
        launch(unseen(lambda x, y: x.add_(y)), in_out_ptr0=c, in_ptr0=b)
        return a + c

    assert gpu.capture(step, is_fused=True)().item() == 112
    assert [len(wave) for wave in gpu.graphs[0].waves()] == waves


def test_the_graphs_are_bounded(gpu):
    double = ok.Executor("torch").compile(ok.Program({"y": 2 * X}))
    for rows in list(range(20)) * 4:
        assert double({"x": np.arange(rows)})["y"].tolist() == list(range(0, 2 * rows, 2))
    assert [graph.replays for graph in gpu.graphs] == [2] * running.MOST_GRAPHS


def test_a_loop_that_stops_on_data_is_never_captured(gpu):
    steps = ok.while_loop(lambda x: x.sum() < 100, lambda x: (2 * x, None), X, 10)[2]
    executor = ok.Executor("torch")
    assert [executor.run(steps, {"x": [start]}) for start in (1, 10, 30, 60, 200)] == [7, 4, 2, 1, 0]
    assert not gpu.graphs


def test_a_loop_that_stops_on_data_is_not_entered_in_a_branch_that_is_not_taken(gpu):
    def doubled():
        return ok.while_loop(lambda x: x.sum() < 100, lambda x: (2 * x, None), X, 10**12)[0]

    result, executor = ok.cond(X.sum() > 0, doubled, lambda: X), ok.Executor("torch")
    assert [executor.run(result, {"x": [start]}).item() for start in (30, 0)] == [120, 0]


def test_without_a_compiler_steps_are_still_captured(gpu, monkeypatch):
    def lacking(graph, inputs):
        raise RuntimeError("no Triton")

    monkeypatch.setattr(fusing, "compile_graph", lambda function, _: torch.compile(function, backend=lacking))
    monkeypatch.setenv("OARLOCK_GPU_STEP", "fused")
    monkeypatch.setattr(running, "FUSE_AFTER", 1)
    with pytest.warns(UserWarning, match="torch.compile is not usable"):
        assert ok.Executor("torch").run(2 * X, {"x": [4]}) == 8
    assert gpu.graphs[-1].replays == 1


@pytest.mark.torch_backend
def test_large_feeds_are_not_mixed_up_by_running_ahead(device):
    function, x = ok.Executor("torch").compile(ok.Program({"y": X.max()})), np.empty(1 << 20, "float32")
    started = [x.fill(step) or function.start({"x": x}) for step in range(12)]
    assert [pending()["y"] for pending in started] == list(range(12))


@pytest.mark.torch_backend
@pytest.mark.parametrize(("feed", "spoiled", "error"), [("ids", -5, IdError), ("labels", np.nan, NonFiniteError)])
def test_neither_a_bad_step_nor_those_started_after_it_change_anything(device, feed, spoiled, error):
    bad = batch(9)
    bad[feed][3] = spoiled
    with pytest.raises(error, match=r"step 3 \(epoch 0, batch 3\)"):
        (trained := trainer(clicks)).fit([*BATCHES[:2], bad, *BATCHES[2:]])
    assert_as_reference(trained, clicks, BATCHES[:2])
    trained.executor.run(trained.step_program, BATCHES[2])
    assert_as_reference(trained, clicks, BATCHES[:3])


@pytest.mark.parametrize(("late", "expected"), [(False, [1, 2, 3, 4, 5, 6]), (True, [4, 5, 6, 6, 6, 6])])
def test_only_a_late_handler_lets_training_run_ahead(gpu, late, expected):
    trained, seen = trainer(clicks), {}
    trained.on(StepEnded, lambda event: seen.update({event.step: trained.scope["adam/steps"]}), late=late)
    trained.fit(BATCHES)
    assert seen == dict(enumerate(expected, 1))


@pytest.mark.torch_backend
def test_reading_writing_saving_and_evaluating_leave_the_one_copy_in_place(device, tmp_path):
    loss, _ = clicks()
    optimizer = ok.optim.Adam(average=ok.optim.ExponentialAverage())
    trained = ok.Trainer(loss, optimizer, outputs={"loss": loss}, backend="torch", progress=False)
    trained.fit(BATCHES[:1])
    held = {name: trained.scope.held(name) for name in trained.scope}
    trained.scope["table.weight"] = np.zeros((models.ROWS, 8))
    assert not trained.executor.run(ok.find("table.weight", loss)).any()
    trained.fit(BATCHES, validation=BATCHES, checkpoints=ok.Checkpoints(tmp_path / "checkpoints", 2))
    trained.save(tmp_path / "model")
    assert all(isinstance(each, Resident) and trained.scope.held(name) is each for name, each in held.items())


@pytest.mark.torch_backend
@pytest.mark.parametrize(("first", "second"), [("torch", "reference"), ("reference", "torch")])
def test_a_checkpoint_moves_between_devices(device, tmp_path, first, second):
    trainer(clicks, first).fit(BATCHES, checkpoints=ok.Checkpoints(tmp_path))
    (resumed := trainer(clicks, second)).fit(BATCHES, 2, checkpoints=ok.Checkpoints(tmp_path, resume=True))
    assert_as_reference(resumed, clicks, BATCHES * 2)


@pytest.mark.torch_backend
def test_tables_on_the_host_train_alike(device):
    (trained := trainer(clicks, device_memory=0)).fit(BATCHES, validation=BATCHES)
    on_host = {name for name in trained.scope if not isinstance(trained.scope.held(name), Resident)}
    assert on_host == {"table.weight", "adam/table.weight/mean", "adam/table.weight/square"}
    for feed, spoiled, error in ("ids", models.ROWS, IdError), ("labels", np.nan, NonFiniteError):
        with pytest.raises(error):
            trained.executor.run(trained.step_program, batch(1) | {feed: np.full_like(batch(1)[feed], spoiled)})
    assert_as_reference(trained, clicks, BATCHES)


def test_only_the_tables_that_do_not_fit_stay_on_the_host(gpu):
    ids, gpu.free = ok.input("ids", ("batch",), "int64"), 10_000
    rows = [ok.nn.Embedding(height, 1, name=f"of_{height}")(ids) for height in (100, 2000, 1000)]
    executor = ok.Executor("torch")
    expected = ok.Executor("reference").run(rows, {"ids": [5, 7]})
    np.testing.assert_array_equal(executor.run(rows, {"ids": [5, 7]}), expected)
    assert executor.backend.host_tables == {"of_2000.weight"}


def test_running_out_of_memory_says_what_to_change(gpu, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 8 GiB. Of which more")

    monkeypatch.setattr(torch, "mm", full)
    with pytest.raises(DeviceError, match=r"lower the batch size.*Tried to allocate 2.00 GiB. GPU 0 has 8 GiB$"):
        trainer(clicks).fit(BATCHES)


def test_layers_are_named_for_profilers(gpu):
    trainer(images).fit(BATCHES[:1])
    assert {"first", "norm", "second", "(optimizer)"} <= {call.args[0] for call in gpu.pushes.call_args_list}
    assert gpu.pushes.call_count == gpu.pops.call_count

"""Exported programs as back ends. State goes in as feeds, and comes back as outputs."""

import oarlock as ok
from oarlock.interop.replay import without_state
from tests.interop.c.programs import Driver, model_of


class ExportBackend:
    home, threads = None, 2

    def __init__(self, folder, target):
        self.folder, self.target = folder, target

    def compile(self, program, state, *, timed=False):
        model, carried = without_state(model_of(program, ok.Scope(state)))
        score = self._in_onnx_runtime(model) if self.target == "onnx" else self._under_qemu(model)

        def run(feeds, sizes):
            results = score({**feeds, **{name: state[name] for name in carried}})
            for name in carried:
                state[name][...] = results.pop(f"{name}.next")
            return results

        return run

    def _in_onnx_runtime(self, model):
        from oarlock.interop.onnx.running import Session
        from oarlock.interop.onnx.writer import write_program

        write_program(model.program, model.executor.scope, path := self.folder / "model.onnx", {})
        return Session(path, threads=1)

    def _under_qemu(self, model):
        driver = Driver(model, self.folder / "library", self.target)

        def score(feeds):
            (reply,) = driver.ask(driver.tensors(feeds), threads=self.threads)
            assert not reply.status, reply.message
            return reply.outputs

        return score

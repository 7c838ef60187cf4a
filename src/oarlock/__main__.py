"""The `oarlock` command as a whole process. It spares itself work that a library must leave to Python's defaults."""

import gc
import sys
import traceback

from oarlock.cli import main


class _ArrowWithoutPandas:
    """No command is given a frame, but wherever pandas is installed PyArrow imports it, to look for one."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":  # Other libraries may have it. PyArrow's compiled code has no frames of its own.
            modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
            if next(each for each in modules if "importlib" not in each).startswith(("oarlock.", "pyarrow")):
                raise ModuleNotFoundError("the oarlock command does without pandas", name=name)


def run() -> None:
    gc.set_threshold(50_000, 50)  # Or a tenth of a short command goes on searching what it imports for garbage.
    sys.meta_path.insert(0, _ArrowWithoutPandas())
    try:
        main()
    finally:
        gc.freeze()  # Python would end with another search.


if __name__ == "__main__":
    run()

"""Builds the API reference from the docstrings, in build/api. It needs the `docs` extra."""

import warnings
from importlib import import_module
from inspect import ismodule
from pathlib import Path

import pdoc

MODULES = """
    oarlock oarlock.nn oarlock.nn.init oarlock.optim oarlock.optim.schedules oarlock.metrics oarlock.train
    oarlock.data oarlock.data.datasets oarlock.data.images oarlock.data.synthetic oarlock.data.tables
    oarlock.features oarlock.models oarlock.inspection oarlock.interop oarlock.serve oarlock.cluster oarlock.errors
    oarlock.jobs.tables oarlock.jobs.tables.estimators oarlock.jobs.reports.comparison oarlock.jobs.reports.details
    oarlock.jobs.reports.importance oarlock.jobs.reports.tensorboard
""".split()  # noqa: SIM905
"""The public API: each one's `__all__`, or else what it defines. Other modules may change without notice."""

if __name__ == "__main__":
    hidden = []
    for name in MODULES:
        module = import_module(name)
        for key in getattr(module, "__all__", ()):
            setattr(module, key, thing := getattr(module, key))  # pdoc does not see names that are imported lazily.
            if not ismodule(thing):  # Nor should it document the file behind a function of the same name.
                hidden.append(f"!{name}.{key}$")
    warnings.filterwarnings("ignore", "Error parsing type annotation")  # Such a type is shown without its link.
    folder = Path(__file__).parents[1] / "build" / "api"
    pdoc.pdoc(*MODULES, *hidden, output_directory=folder)
    print(f"Wrote {folder / 'index.html'}")

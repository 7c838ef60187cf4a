"""Builds the API reference from the docstrings, in build/api. It needs the `docs` extra."""

import warnings
from importlib import import_module
from inspect import isclass, isfunction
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


def _inherit(kind):
    """pdoc shows only a class's own members, so a constructor, or a method of an unlisted base, would be missing."""
    for base in kind.__mro__[1:]:
        if base.__module__.startswith("oarlock"):
            is_listed = any(base.__name__ in vars(import_module(name)) for name in MODULES)
            for key, member in vars(base).items():
                if key not in vars(kind) and isfunction(member) and (key == "__init__" or not is_listed):
                    setattr(kind, key, getattr(kind, key))


def build(folder):
    hidden = []
    for name in MODULES:
        module = import_module(name)
        for key in getattr(module, "__all__", ()):
            setattr(module, key, thing := getattr(module, key))  # pdoc does not see names that are imported lazily.
            if isfunction(thing):  # Nor should it document the file behind a function of the same name.
                hidden.append(f"!{name}.{key}$")
            elif isclass(thing):
                _inherit(thing)
    # The first leaves a type without its link. The second is for a module that is also in its package's `__all__`.
    warnings.filterwarnings("ignore", "Error parsing type annotation|The module specification")
    pdoc.pdoc(*MODULES, *hidden, output_directory=folder)
    print(f"Wrote {folder / 'index.html'}")


if __name__ == "__main__":
    build(Path(__file__).parents[1] / "build" / "api")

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


def public_names(module):
    own = [key for key, each in vars(module).items() if getattr(each, "__module__", None) == module.__name__]
    return {key: getattr(module, key) for key in getattr(module, "__all__", own) if not key.startswith("_")}


class _Unquoted(str):
    __repr__ = str.__str__


def _as_written(annotation, *_):
    """pdoc would expand aliases, and NumPy's take several lines each."""
    return _Unquoted(annotation) if isinstance(annotation, str) else annotation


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
        for key, thing in public_names(module).items():
            setattr(module, key, thing)  # pdoc does not see names that are imported lazily.
            if isfunction(thing):  # Nor should it document the file behind a function of the same name.
                hidden.append(f"!{name}.{key}$")
            elif isclass(thing):
                _inherit(thing)
    pdoc.doc.safe_eval_type = pdoc.doc_types.safe_eval_type = _as_written
    warnings.filterwarnings("ignore", "The module specification")  # Some are also in their package's `__all__`.
    pdoc.pdoc(*MODULES, *hidden, output_directory=folder)
    print(f"Wrote {folder / 'index.html'}")


if __name__ == "__main__":
    build(Path(__file__).parents[1] / "build" / "api")

"""A model as a C library: the CPU back end's code, compiled ahead of time, behind a small C interface."""

from oarlock.interop.c.library import CLibrary

__all__ = ["CLibrary"]

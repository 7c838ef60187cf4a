"""The exceptions that a user's mistake raises. The command line prints these without a traceback."""


class OarlockError(Exception):
    """A mistake that the user can mend. The message names the cause and, where there is one, the fix."""


class GraphError(OarlockError, ValueError):
    """A model that does not fit together: a wrong shape, type or name."""


class FeedError(OarlockError, ValueError):
    """A feed or a stored weight that is missing or does not match the program."""


class IdError(OarlockError, IndexError):
    """An id outside the table or axis that it indexes."""


class NonFiniteError(OarlockError, FloatingPointError):
    """A NaN or an infinity where a finite number is required."""


class DataError(OarlockError, ValueError):
    """A data file that cannot be found or read."""


class ModelFileError(OarlockError, ValueError):
    """Saved weights or a saved model that cannot be read or written."""


class BusyError(OarlockError, RuntimeError):
    """A file or a folder that another run is writing."""


class JobError(OarlockError, ValueError):
    """A job file or an option that cannot be followed."""


class ExportError(OarlockError, ValueError):
    """A model that cannot be exported, or whose export scores differently."""


class OutOfMemoryError(OarlockError, MemoryError):
    """A model or a batch that needs more memory than there is."""


class DeviceError(OarlockError, RuntimeError):
    """A GPU that is not there, cannot be used, or has run out of memory."""


class ClusterError(OarlockError, RuntimeError):
    """A cluster that cannot be reached or used, or work that keeps failing on it."""

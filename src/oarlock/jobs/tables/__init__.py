"""From a raw table to a saved model that scores raw rows. Using it imports PyArrow and Numba."""

from typing import TYPE_CHECKING

from oarlock.lazy import lazy_names

if TYPE_CHECKING:
    from oarlock.jobs.tables.job import Reading, TableJob
    from oarlock.jobs.tables.job_file import read_job
    from oarlock.jobs.tables.scoring import Scored, evaluate_table, predict_table
    from oarlock.jobs.tables.training import Trained, train_table
else:
    _HOMES = {
        "Reading": "job",
        "Scored": "scoring",
        "TableJob": "job",
        "Trained": "training",
        "evaluate_table": "scoring",
        "predict_table": "scoring",
        "read_job": "job_file",
        "train_table": "training",
    }
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)

__all__ = ["Reading", "Scored", "TableJob", "Trained", "evaluate_table", "predict_table", "read_job", "train_table"]

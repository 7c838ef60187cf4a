"""Training and scoring on Ray: workers, table shards, and job submission. Needs the `cluster` extra."""

from oarlock.cluster.cluster import Cluster, fit
from oarlock.cluster.settings import Settings
from oarlock.cluster.submission import Job, Jobs

__all__ = ["Cluster", "Job", "Jobs", "Settings", "fit"]

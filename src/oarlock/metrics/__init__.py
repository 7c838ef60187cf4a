"""Measures of a model, pooled over every row and so independent of the batch size."""

from oarlock.metrics.accuracy import F1, Accuracy, Precision, Recall
from oarlock.metrics.base import Metric, Tally
from oarlock.metrics.chunks import ChunkF1, ChunkPrecision, ChunkRecall
from oarlock.metrics.cross_entropy import LogLoss, log_loss
from oarlock.metrics.curves import PRAUC, Calibration, calibration, calibration_curve, pr_auc, roc_curve
from oarlock.metrics.custom import Custom
from oarlock.metrics.detection import DetectionMAP
from oarlock.metrics.groups import GroupAUC, PairRatio, group_auc
from oarlock.metrics.intervals import estimate_auc, estimate_mean
from oarlock.metrics.means import MAE, MSE, RMSE, CrossEntropy, Mean, Sum
from oarlock.metrics.ranking import MRR, NDCG, RecallAtK
from oarlock.metrics.roc import AUC, auc
from oarlock.metrics.sequences import EditDistance, Perplexity

__all__ = [
    "AUC",
    "F1",
    "MAE",
    "MRR",
    "MSE",
    "NDCG",
    "PRAUC",
    "RMSE",
    "Accuracy",
    "Calibration",
    "ChunkF1",
    "ChunkPrecision",
    "ChunkRecall",
    "CrossEntropy",
    "Custom",
    "DetectionMAP",
    "EditDistance",
    "GroupAUC",
    "LogLoss",
    "Mean",
    "Metric",
    "PairRatio",
    "Perplexity",
    "Precision",
    "Recall",
    "RecallAtK",
    "Sum",
    "Tally",
    "auc",
    "calibration",
    "calibration_curve",
    "estimate_auc",
    "estimate_mean",
    "group_auc",
    "log_loss",
    "pr_auc",
    "roc_curve",
]

"""Layers, activations and losses, all written in graph ops."""

from oarlock.nn import init
from oarlock.nn.activations import (
    PReLU,
    elu,
    gelu,
    glu,
    leaky_relu,
    log_softmax,
    maxout,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from oarlock.nn.adaptive_pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    global_avg_pool,
    global_max_pool,
    spatial_pyramid_pool,
)
from oarlock.nn.attention import MultiHeadAttention, attention, masked_softmax
from oarlock.nn.batch_norm import BatchNorm
from oarlock.nn.beam_search import Hypotheses, Prefixes, beam_search
from oarlock.nn.blocks import ConvBlock
from oarlock.nn.boxes import box_iou, nms, roi_pool
from oarlock.nn.cells import Cell, GRUCell, LSTMCell, RNNCell
from oarlock.nn.combining import Bilinear, conv_shift, multiplex, sample_categorical
from oarlock.nn.convolution import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, conv, conv_transpose
from oarlock.nn.crf import CRF
from oarlock.nn.crossing import MatrixCross, MixtureCross, VectorCross
from oarlock.nn.ctc import ctc_decode, ctc_loss
from oarlock.nn.dense import MLP, Embedding, Linear
from oarlock.nn.detection import Detections, decode_boxes, detect, encode_boxes, multibox_loss, prior_boxes
from oarlock.nn.experts import GatedExperts, ParallelMLP
from oarlock.nn.field_attention import FieldAttention
from oarlock.nn.histories import AUGRU, InterestCapsules, TargetAttention, label_aware_attention, next_step_loss
from oarlock.nn.interactions import CIN, factorization_machine
from oarlock.nn.lambda_rank import lambda_rank_loss
from oarlock.nn.layer import Layer, Sequential
from oarlock.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    modified_huber_loss,
    ranknet_loss,
    self_normalizing_cross_entropy,
    smooth_l1_loss,
    squared_error,
)
from oarlock.nn.many_classes import NCE, HierarchicalSoftmax
from oarlock.nn.normalization import (
    CrossChannelNorm,
    GroupNorm,
    LayerNorm,
    cosine_similarity,
    local_response_norm,
    normalize,
)
from oarlock.nn.pairs import BilinearPairs, FieldEmbeddedDots, field_aware_machine, pairwise_dots
from oarlock.nn.pooling import avg_pool, max_pool
from oarlock.nn.ragged_attention import AdditiveAttention, attend, dot_product_attention
from oarlock.nn.recurrent import GRU, LSTM, RNN, Memory, Recurrent
from oarlock.nn.regularizers import Dropout, clip_gradient, dropout
from oarlock.nn.resampling import affine_grid, grid_sample, interpolate, unfold
from oarlock.nn.retrieval import best_scores, sampled_softmax, top_items, uniform_ids
from oarlock.nn.sequence_convolution import RowConv, SequenceConv, context_window, image_to_sequence
from oarlock.nn.sparse import EmbeddingBag, SelectiveLinear, SparseLinear
from oarlock.nn.transformer import TransformerBlock

__all__ = [
    "AUGRU",
    "CIN",
    "CRF",
    "GRU",
    "LSTM",
    "MLP",
    "NCE",
    "RNN",
    "AdditiveAttention",
    "BatchNorm",
    "Bilinear",
    "BilinearPairs",
    "Cell",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvBlock",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "CrossChannelNorm",
    "Detections",
    "Dropout",
    "Embedding",
    "EmbeddingBag",
    "FieldAttention",
    "FieldEmbeddedDots",
    "GRUCell",
    "GatedExperts",
    "GroupNorm",
    "HierarchicalSoftmax",
    "Hypotheses",
    "InterestCapsules",
    "LSTMCell",
    "Layer",
    "LayerNorm",
    "Linear",
    "MatrixCross",
    "Memory",
    "MixtureCross",
    "MultiHeadAttention",
    "PReLU",
    "ParallelMLP",
    "Prefixes",
    "RNNCell",
    "Recurrent",
    "RowConv",
    "SelectiveLinear",
    "SequenceConv",
    "Sequential",
    "SparseLinear",
    "TargetAttention",
    "TransformerBlock",
    "VectorCross",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "affine_grid",
    "attend",
    "attention",
    "avg_pool",
    "beam_search",
    "best_scores",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "box_iou",
    "clip_gradient",
    "context_window",
    "conv",
    "conv_shift",
    "conv_transpose",
    "cosine_similarity",
    "cross_entropy",
    "ctc_decode",
    "ctc_loss",
    "decode_boxes",
    "detect",
    "dot_product_attention",
    "dropout",
    "elu",
    "encode_boxes",
    "factorization_machine",
    "field_aware_machine",
    "gelu",
    "global_avg_pool",
    "global_max_pool",
    "glu",
    "grid_sample",
    "huber_loss",
    "image_to_sequence",
    "init",
    "interpolate",
    "label_aware_attention",
    "lambda_rank_loss",
    "leaky_relu",
    "local_response_norm",
    "log_softmax",
    "masked_softmax",
    "max_pool",
    "maxout",
    "modified_huber_loss",
    "multibox_loss",
    "multiplex",
    "next_step_loss",
    "nms",
    "normalize",
    "pairwise_dots",
    "prior_boxes",
    "ranknet_loss",
    "relu",
    "roi_pool",
    "sample_categorical",
    "sampled_softmax",
    "self_normalizing_cross_entropy",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "spatial_pyramid_pool",
    "squared_error",
    "top_items",
    "unfold",
    "uniform_ids",
]

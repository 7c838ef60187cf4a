"""Other frameworks' files."""

from oarlock.interop.mxnet import import_mxnet, load_mxnet_weights, read_mxnet_params
from oarlock.interop.paddle_recurrent import paddle_cell_weights
from oarlock.interop.paddle_v2 import load_paddle_weights, read_paddle_parameters
from oarlock.interop.timm import Pretrained, load_pretrained
from oarlock.interop.word_vectors import WordVectors, read_paddle_vectors, read_word2vec

__all__ = [
    "Pretrained",
    "WordVectors",
    "import_mxnet",
    "load_mxnet_weights",
    "load_paddle_weights",
    "load_pretrained",
    "paddle_cell_weights",
    "read_mxnet_params",
    "read_paddle_parameters",
    "read_paddle_vectors",
    "read_word2vec",
]

"""Other frameworks' files."""

from typing import TYPE_CHECKING

from oarlock.lazy import lazy_names

if TYPE_CHECKING:
    from oarlock.interop.mxnet import import_mxnet, load_mxnet_weights, read_mxnet_params
    from oarlock.interop.paddle_recurrent import paddle_cell_weights
    from oarlock.interop.paddle_v2 import load_paddle_weights, read_paddle_parameters
    from oarlock.interop.timm import Pretrained, load_pretrained
    from oarlock.interop.word_vectors import WordVectors, read_paddle_vectors, read_word2vec
else:
    _HOMES = {
        "Pretrained": "timm",
        "WordVectors": "word_vectors",
        "import_mxnet": "mxnet",
        "load_mxnet_weights": "mxnet",
        "load_paddle_weights": "paddle_v2",
        "load_pretrained": "timm",
        "paddle_cell_weights": "paddle_recurrent",
        "read_mxnet_params": "mxnet",
        "read_paddle_parameters": "paddle_v2",
        "read_paddle_vectors": "word_vectors",
        "read_word2vec": "word_vectors",
    }
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)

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

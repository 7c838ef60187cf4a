"""The recommendation models, by name."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.graph import Value
from oarlock.models.behaviour.bst import bst
from oarlock.models.behaviour.dien import dien
from oarlock.models.behaviour.din import din
from oarlock.models.multitask.esmm import esmm
from oarlock.models.multitask.mmoe import mmoe
from oarlock.models.multitask.ple import ple
from oarlock.models.multitask.shared_bottom import shared_bottom
from oarlock.models.ranking.autoint import autoint
from oarlock.models.ranking.dcn import dcn
from oarlock.models.ranking.dcn_v2 import dcn_v2
from oarlock.models.ranking.deepfefm import deepfefm
from oarlock.models.ranking.deepfm import deepfm
from oarlock.models.ranking.difm import difm
from oarlock.models.ranking.dlrm import dlrm
from oarlock.models.ranking.dnn import dnn
from oarlock.models.ranking.ffm import ffm
from oarlock.models.ranking.fibinet import fibinet
from oarlock.models.ranking.finalmlp import finalmlp
from oarlock.models.ranking.fm import fm
from oarlock.models.ranking.gatenet import gatenet
from oarlock.models.ranking.lr import lr
from oarlock.models.ranking.wide_deep import wide_deep
from oarlock.models.ranking.xdeepfm import xdeepfm
from oarlock.models.retrieval.mind import mind
from oarlock.models.retrieval.ncf import ncf, ncf_retrieval
from oarlock.models.retrieval.parts import Retrieval
from oarlock.models.retrieval.two_tower import two_tower

ZOO: dict[str, Callable[..., Value]] = {
    "lr": lr,
    "dnn": dnn,
    "wide_deep": wide_deep,
    "deepfm": deepfm,
    "xdeepfm": xdeepfm,
    "fm": fm,
    "ffm": ffm,
    "dcn": dcn,
    "dcn_v2": dcn_v2,
    "dlrm": dlrm,
    "autoint": autoint,
    "deepfefm": deepfefm,
    "difm": difm,
    "gatenet": gatenet,
    "fibinet": fibinet,
    "finalmlp": finalmlp,
    "din": din,
    "dien": dien,
    "bst": bst,
    "shared_bottom": shared_bottom,
    "mmoe": mmoe,
    "ple": ple,
    "esmm": esmm,
    "ncf": ncf,
}
"""Each is called as `model(fields, outputs=1, **options)`, and gives logits of shape (batch, outputs)."""

RETRIEVERS: dict[str, Callable[..., Retrieval]] = {"two_tower": two_tower, "mind": mind, "ncf_retrieval": ncf_retrieval}
"""Each is called as `model(fields, **options)`, and learns from rows without labels which items a user chooses."""

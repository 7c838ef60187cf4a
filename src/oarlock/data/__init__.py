"""Readers that turn arrays and files into batches."""

from typing import TYPE_CHECKING

from oarlock.data.batch import Batch, Position, Resumable
from oarlock.data.slot_schema import SlotSchema
from oarlock.lazy import lazy_names

if TYPE_CHECKING:
    from oarlock.data import datasets, images
    from oarlock.data.archives import archive_files
    from oarlock.data.arrays import ArrayBatches
    from oarlock.data.cifar import read_cifar
    from oarlock.data.idx import read_idx
    from oarlock.data.images import ImageFolder
    from oarlock.data.letor import read_letor
    from oarlock.data.reader import Reader
    from oarlock.data.shards import read_shards, write_shards
    from oarlock.data.slot_reader import SlotReader
    from oarlock.data.tables import open_table
    from oarlock.data.text import text_lines
else:
    _HOMES = {
        "ArrayBatches": "arrays",
        "ImageFolder": "images",
        "Reader": "reader",
        "SlotReader": "slot_reader",
        "archive_files": "archives",
        "datasets": "datasets",
        "images": "images",
        "open_table": "tables",
        "read_cifar": "cifar",
        "read_idx": "idx",
        "read_letor": "letor",
        "read_shards": "shards",
        "text_lines": "text",
        "write_shards": "shards",
    }
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)


__all__ = [
    "ArrayBatches",
    "Batch",
    "ImageFolder",
    "Position",
    "Reader",
    "Resumable",
    "SlotReader",
    "SlotSchema",
    "archive_files",
    "datasets",
    "images",
    "open_table",
    "read_cifar",
    "read_idx",
    "read_letor",
    "read_shards",
    "text_lines",
    "write_shards",
]

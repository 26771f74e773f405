"""Predictions on disk, as Parquet. Nothing here imports torch."""

from bmc.store.reading import Store
from bmc.store.records import CLEAN, Inference, Listing, Results, Rows, Series, SetName, Subject
from bmc.store.writing import StoreWriter

__all__ = [
    "CLEAN",
    "Inference",
    "Listing",
    "Results",
    "Rows",
    "Series",
    "SetName",
    "Store",
    "StoreWriter",
    "Subject",
]

"""Reading a pickle of arrays and plain values without running any code from it."""

import codecs
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import multiarray, numeric

_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): multiarray._reconstruct,
    ("numpy.core.multiarray", "scalar"): multiarray.scalar,
    ("numpy.core.numeric", "_frombuffer"): numeric._frombuffer,  # type: ignore[attr-defined]
    ("_codecs", "encode"): codecs.encode,  # how Python 3 writes bytes in protocol 2
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return _ALLOWED[module.replace("numpy._core", "numpy.core"), name]
        except KeyError:
            raise pickle.UnpicklingError(f"refusing to run {module}.{name}") from None


def load_arrays(path: Path) -> dict[str, Any]:
    """A pickled dictionary, with text keys whether Python 2 or 3 wrote it."""
    with path.open("rb") as file:
        content = _ArrayUnpickler(file, encoding="latin1").load()
    return {key.decode() if isinstance(key, bytes) else key: v for key, v in content.items()}

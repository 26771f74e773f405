"""What bmc-score leaves behind: a table, a few lines in the terminal, and sensitivity maps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bmc.files import name_as_text, written_atomically
from bmc.prediction import Prediction
from bmc.spreadsheet import write_csv
from bmc.store.layout import digest

MAP_SUFFIX = ".sensitivity.png"


def score_table(
    paths: Sequence[Path],
    prediction: Prediction,
    class_names: Sequence[str] | None,
    confidence: np.ndarray,
    score_name: str,
) -> pd.DataFrame:
    labels = prediction.label.tolist()
    return pd.DataFrame(
        {
            "path": [name_as_text(path) for path in paths],
            "label": labels,
            "class_name": [class_names[k] if class_names else str(k) for k in labels],
            "confidence": confidence,
            "score": score_name,
            "mu": prediction.mu,
            "sigma": prediction.sigma,
            "votes": prediction.votes,
            "positions": prediction.passes,
        }
    )


def write_table(table: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        write_csv(table, path)
    else:
        with written_atomically(path) as draft, draft.open("wb") as file:
            table.to_parquet(file, index=False)


def listing(rows: pd.DataFrame) -> str:
    names = [_printable(name) for name in rows["class_name"]]
    width = max(map(len, names))
    return "\n".join(
        f"  {confidence:.3f}  {name:<{width}}  {_printable(path)}"
        for confidence, name, path in zip(rows["confidence"], names, rows["path"], strict=True)
    )


def map_name(image_id: str) -> str:
    """The digest keeps `a/1.jpg`, `b/1.jpg` and `a/1.png` apart."""
    return f"{Path(image_id).stem[:50]}-{digest(image_id)[:6]}{MAP_SUFFIX}"


def map_title(row: pd.Series) -> str:
    return (
        f"{_printable(row['path'])}\n{_printable(row['class_name'])}: {row['score']} score "
        f"{row['confidence']:.2f}, {row['votes']} of {row['positions']} votes"
    )


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)

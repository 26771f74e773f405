"""What bmc-score leaves behind: a table, a few lines in the terminal, and sensitivity maps."""

from pathlib import Path

import numpy as np
import pandas as pd

from bmc.cli.scored import Scored
from bmc.decisions.rules import counted
from bmc.files import name_as_text, written_atomically
from bmc.spreadsheet import write_csv
from bmc.store.layout import digest

MAP_SUFFIX = ".sensitivity.png"


def score_table(scored: Scored) -> pd.DataFrame:
    prediction, measured = scored.results.prediction, scored.results.measured
    labels = prediction.label.tolist()
    decided: dict = {n: measured[n] for n in ("decision", "set", "unknown") if n in measured}
    if "set" in decided:
        decided["set"] = [" ".join(map(str, members)) for members in decided["set"]]
    return pd.DataFrame(
        {
            "path": [name_as_text(path) for path in scored.images.paths],
            "label": labels,
            "class_name": list(map(scored.scoring.class_name, labels)),
            "confidence": measured["confidence"],
            "score": scored.scoring.score.name,
            "mu": prediction.mu,
            "sigma": prediction.sigma,
            "votes": prediction.votes,
            "positions": prediction.passes,
            **decided,
        }
    )


def write_table(table: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        flags = {name: np.where(table[name], "true", "false") for name in table.select_dtypes(bool)}
        write_csv(table.assign(**flags), path)
    else:
        with written_atomically(path) as draft, draft.open("wb") as file:
            table.to_parquet(file, index=False)


def decision_lines(scored: Scored) -> list[str]:
    """What the rules decided, what they guarantee, and any reason to doubt that it holds here."""
    rules, file, measured = scored.scoring.rules, scored.scoring.score.file, scored.results.measured
    if not (rules and file):
        return []
    lines = [f"Decisions: {counted(measured)}."]
    lines += [f"  {one}" for one in rules.statements()]
    new = ~file.has_seen(scored.results.content_hashes)
    if not new.all():
        lines.append(
            f"Note: the rules were fitted on {(~new).sum():,} of these images, which are "
            "therefore no test of them."
        )
    if new.any() and rules.look_unlike(measured["confidence"][new], measured["strangeness"][new]):
        lines.append(
            "Warning: as a whole, these images look unlike the fitting ones, so the guarantees "
            "may not hold. Label some of them and run bmc-fit on those."
        )
    return lines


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

"""Finding a score by its name. A module put into this package is found without being listed."""

import importlib
import pkgutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from bmc.errors import BmcError
from bmc.references import imported
from bmc.scores.base import Score


def module_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]


@cache
def built_in() -> dict[str, Score]:
    """The package's scores by name."""
    modules = (importlib.import_module(f"bmc.scores.{name}") for name in module_names())
    found = (value for module in modules for value in vars(module).values())
    return dict(sorted({one.name: one for one in found if isinstance(one, Score)}.items()))


def is_built_in(score: Score) -> bool:
    """Whether any installation can compute it from its name and settings."""
    known = built_in().get(score.name)
    return known is not None and known.formula is getattr(score.formula, "func", score.formula)


def find(wanted: object) -> Score:
    """The score that a user means.

    Args:
        wanted: A built-in score's name, `package.module:name`, the path of a file from bmc-fit,
            a `FittedScore`, or a `Score`.
    """
    from bmc.scores.score_files import FittedScore

    if isinstance(wanted, str) and wanted in built_in():
        return built_in()[wanted]
    if isinstance(wanted, str | Path) and Path(wanted).expanduser().is_file():
        wanted = FittedScore.load(Path(wanted).expanduser())
    elif isinstance(wanted, str) and ":" in wanted and not wanted.endswith(".json"):
        wanted = imported(wanted)
    if isinstance(wanted, FittedScore):
        return wanted.as_score()
    if isinstance(wanted, Score):
        return wanted
    if callable(wanted):
        raise BmcError(f"{wanted!r} is no score. Decorate the function with @bmc.scores.score().")
    raise BmcError(
        f"There is no score and no file {str(wanted)!r}. The choices are {', '.join(built_in())}, "
        "a file from bmc-fit, or package.module:name."
    )


def find_ready(wanted: object) -> Score:
    """`find`, for a score that is to be called as it is."""
    score = find(wanted)
    if score.fit:
        raise BmcError(
            f"{score.name} must be fitted first. Compare it with bmc-run 'scores=[{score.name}]', "
            "or give --score a file from bmc-fit."
        )
    return score


def find_all(wanted: Iterable[object]) -> list[Score]:
    """Each once, under a name of its own."""
    found: dict[str, Score] = {}
    for score in map(find, [wanted] if isinstance(wanted, str | Path | Score) else wanted):
        if score.file and score.name in built_in():
            score = replace(score, name=f"{score.name}_file", title=f"{score.title} file")
        twin = found.get(score.name) or built_in().get(score.name, score)
        if twin != score and is_built_in(score):
            raise BmcError(f"Give the settings of {score.name} to its method, as in method.alpha=.")
        others = (one for one in (*found.values(), *built_in().values()) if one.name != score.name)
        if twin != score or any(one.title == score.title for one in others):
            raise BmcError(
                f"Two scores are called {score.name if twin != score else score.title!r}. Change "
                'the name or title of one function, or "name" in one file.'
            )
        found[score.name] = score
    return list(found.values())

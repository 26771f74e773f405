"""bmc-fit: from labelled images, or a store of their predictions, to a file for bmc-score."""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = [
    "bmc.calibration",
    "bmc.calibration.fitting",
    "bmc.calibration.rule_fitting",
    "bmc.cli.fit_images",
    "bmc.store",
]

import argparse
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from bmc import scores
from bmc.calibration import FittedScore
from bmc.calibration.fitting import fit_score, series_for
from bmc.calibration.rule_fitting import RuleFit, fit_rules
from bmc.cli.exits import plain_errors
from bmc.cli.fit_images import fit_on_images
from bmc.cli.score_options import add_scoring_flags, as_path, require_writable
from bmc.decisions import Goals
from bmc.errors import BmcError
from bmc.scores.registry import find_ready
from bmc.scores.score_files import KINDS
from bmc.store import Store

_GOALS = [field.name for field in fields(Goals)]
_FOR_A_STORE = {"source", "out", "kind", "clean_only", "where", "score", *_GOALS}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    given = {name for name, value in vars(options).items() if value != parser.get_default(name)}
    with plain_errors():
        _check_flags(options, given)
        _check_output(options.out)
        goals = Goals(**{name: vars(options)[name] for name in _GOALS if name in given})
        if options.model:
            fit = fit_on_images(options, goals)
        elif given & {"score", *_GOALS}:
            fit = _rules_from_store(options, goals)
        else:
            kind, where = options.kind or "fitted", dict(options.where)
            fit = fit_score(options.source, kind, clean_only=options.clean_only, where=where)
        file = fit.file if isinstance(fit, RuleFit) else fit
        file.save(options.out)
        print("\n".join(_summary(fit)))
        print(f"Wrote {options.out}; bmc-score takes it as --score.")


def _check_flags(options: Namespace, given: set[str]) -> None:
    def flags(names: set[str]) -> str:
        return ", ".join(f"--{name.replace('_', '-')}" for name in sorted(names))

    if not options.model and not (options.source / "predictions").is_dir():
        raise BmcError(
            f"{options.source} holds no predictions. For labelled images, name their --model."
        )
    if unused := given & {"where"} if options.model else given - _FOR_A_STORE:
        source = "labelled images" if options.model else "a store, where --where chooses the run"
        raise BmcError(f"{flags(unused)} cannot be used with {source}.")
    if options.kind and (both := given & {"score", *_GOALS}):
        raise BmcError(
            f"--kind fits a score, and {flags(both)} rules, which need other images. Fit the score "
            "first, and then give its file as --score."
        )
    if options.max_error is None and "probability" in given:
        raise BmcError("--probability is that of --max-error, so give that too.")


def _check_output(out: Path) -> None:
    if out.exists():
        try:
            FittedScore.load(out)
        except (BmcError, IsADirectoryError) as error:
            raise BmcError(
                f"{out} exists and is not a score file. Choose another --out."
            ) from error
    require_writable(out.parent)


def _rules_from_store(options: Namespace, goals: Goals) -> "RuleFit":
    store, score = Store(options.source), find_ready(options.score or scores.DEFAULT)
    return fit_rules(store, series_for(store, score, dict(options.where)), score, goals)


def _summary(fit: "RuleFit | FittedScore") -> list[str]:
    file = fit.file if isinstance(fit, RuleFit) else fit
    counts = ", ".join(f"{n:,} {name}" for name, n in file.fitted_on["images"].items())
    subject = f"'{file.name}' for {file.fitted_on['model']} on {counts}"
    if not isinstance(fit, RuleFit):
        return [f"Fitted {subject}."]
    rules, sample = fit.rules, fit.sample
    lines = [
        f"Fitted rules on {subject} images, of which {1 - sample.correct.mean():.1%} are wrong."
    ]
    if (accepted := rules.accepted(sample.confidence, sample.strangeness)) is not None:
        accepted, correct = accepted[~sample.is_reference], sample.correct[~sample.is_reference]
        lines.append(
            f"They accept {accepted.mean():.1%} of the {len(accepted):,} that tested the bound, "
            f"with {1 - correct[accepted].mean():.1%} wrong."
        )
    lines += [f"  {one}" for one in rules.statements()]
    if fit.repeats:
        lines.append(
            f"Warning: {fit.repeats:,} images are copies of others. The guarantees count each as "
            "new evidence, so remove copies that later images will not have."
        )
    return lines


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", type=Path, help="the folder given to bmc-run as out=")
    _add_where(parser)


def _add_where(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--where",
        type=condition,
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="choose among the store's runs, as in dataset=cifar10 mask=3",
    )


def condition(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bmc-fit",
        usage="%(prog)s IMAGES --model NAME [--max-error E] [--coverage C] [--out FILE] [options]\n"
        "       %(prog)s STORE [options]",
        description="Fit rules that say which predictions to accept, which classes remain "
        "possible, and which images are unknown. Use labelled images that the model was not "
        "trained on. The guarantees hold for images like them.",
    )
    parser.add_argument(
        "source",
        type=as_path,
        metavar="IMAGES|STORE",
        help="a folder with one subfolder a class, a CSV file of path and label, or the folder "
        "given to bmc-run as out=",
    )
    parser.add_argument("--labels", type=as_path, metavar="CSV", help="its paths start at IMAGES")
    parser.add_argument(
        "--out", type=as_path, default=Path("score.json"), help="default: score.json"
    )

    rules = parser.add_argument_group("rules (each value is a share, such as 0.05)").add_argument
    for flag, text in {
        "--max-error": "the most errors among accepted images",
        "--probability": f"with which --max-error holds (default: {Goals.probability})",
        "--coverage": "how often an image's set holds its true class",
        "--false-alarms": f"ordinary images called unknown (default: {Goals.false_alarms})",
    }.items():
        rules(flag, type=float, metavar="SHARE", help=text)

    formula = parser.add_argument_group(
        "a fitted score in place of rules",
        "From a store, it is fitted to the clean images and their copies under motion blur, snow "
        "and JPEG. Other corruptions are left for testing.",
    )
    formula.add_argument(
        "--kind",
        choices=list(KINDS),
        help="fitted (a store's default): logistic regression on BMC's statistics; fitted_vanilla: "
        "the same on one plain pass; temperature: temperature scaling of one plain pass",
    )
    formula.add_argument("--clean-only", action="store_true", help="fit on clean images alone")
    _add_where(parser)
    add_scoring_flags(parser, needs_model=False)
    return parser

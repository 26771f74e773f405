"""bmc-fit on a labelled folder or table: run the model into a store, and fit on that."""

from argparse import Namespace

from bmc.calibration import FittedScore
from bmc.calibration.fitting import fit_formula
from bmc.calibration.rule_fitting import RuleFit, fit_rules, require_recordable
from bmc.cli.scored import counts_text, scoring_of, store_in_turn
from bmc.data.folder import Folder
from bmc.decisions import Goals
from bmc.scorer.scoring import chosen_score, method_settings
from bmc.scores.score_files import KINDS
from bmc.store import Store

_RUNS_THE_METHOD = {"bmc": "product", "vanilla": "softmax"}


def fit_on_images(options: Namespace, goals: Goals) -> RuleFit | FittedScore:
    """Rules, or the score that `--kind` names."""
    kind, settings = options.kind, method_settings(vars(options))
    score = chosen_score(_RUNS_THE_METHOD[KINDS[kind]] if kind else options.score, settings)
    require_recordable(score)
    folder = Folder(options.source, labels=options.labels, bit_depth=options.bit_depth)
    if not kind:
        goals.require_images(len(folder.clean(None)))
    scoring = scoring_of(options, score, settings)
    images = folder.clean(scoring.classifier)
    with store_in_turn(options) as out:
        run = scoring.run(images, out, to_fit=True, dataset=folder.name, workers=options.workers)
        print(counts_text(run, images, out))
        if kind:
            return fit_formula(Store(out), run.series[0], kind, clean_only=True, where={})
        return fit_rules(Store(out), run.series[0], score, goals)

"""Trying a network before it is trusted."""

from dataclasses import replace

from bmc.engine.logits import Scoring
from bmc.models.classifier import Classifier
from bmc.models.settings_digest import settings_digest
from bmc.models.standardising import Unstandardised


def checked(classifier: Classifier) -> Classifier:
    """`classifier` ready for use, with `outputs` settled; or an error that says what is wrong."""
    network, layers = classifier.network, classifier.dropout_layers
    if isinstance(network, Scoring):  # checked before, perhaps with another transform
        network, layers = network.network, tuple(one.removeprefix("network.") for one in layers)
    if isinstance(transform := classifier.preprocessing.transform, Unstandardised):
        network = Scoring(network, transform.step)
        layers = tuple(f"network.{one}" for one in layers)
    classifier = replace(classifier, network=network, dropout_layers=layers)
    classifier.outputs = classifier.reading.outputs
    if classifier.architecture is not None and classifier.settings_as_loaded is None:
        classifier.settings_as_loaded = settings_digest(network, {})
    return classifier

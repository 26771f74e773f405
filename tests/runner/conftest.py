import pytest

from bmc.runner import run
from tests.support.runs import array_sets, four_methods, tiny_classifier


@pytest.fixture(scope="package")
def classifier():
    return tiny_classifier()


@pytest.fixture(scope="package")
def methods(classifier):
    return four_methods(classifier)


@pytest.fixture(scope="package")
def go(classifier, methods):
    """Runs the four methods, which are prepared only once, on two small sets."""

    def go(out, sets=None, only=slice(None), **options):
        return run(classifier, methods[only], sets or array_sets(), out, dataset="toys", **options)

    return go


@pytest.fixture(scope="package")
def undisturbed(go, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    go(out)
    return out

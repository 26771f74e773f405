"""A store with both strengths of generated corruptions is fitted and compared on one."""

from dataclasses import replace

import pytest
from bmc.calibration.comparison import compare_scores

from bmc.calibration.fitting import fit_score
from bmc.errors import BmcError
from tests.support.scores import FITTING_SETS, TEST_SETS, write_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    old = FITTING_SETS[1:] + TEST_SETS[1:]
    new = [replace(name, origin="generated_small") for name in old[:2]]
    return write_store(tmp_path_factory.mktemp("both"), [TEST_SETS[0], *old, *new], range(200))


@pytest.mark.parametrize("use", [fit_score, compare_scores])
def test_the_user_must_choose(store, use):
    choices = r"origin=generated .*ImageNet-C.*\n.*origin=generated_small .*CIFAR-10-C"
    with pytest.raises(BmcError, match=choices):
        use(store)


@pytest.mark.parametrize(("origin", "test_images"), [("generated", 600), ("generated_small", 200)])
def test_only_the_chosen_strength_is_read(store, origin, test_images):
    where = {"origin": origin}
    assert fit_score(store, where=where).fitted_on["images"] == {"clean": 200, "snow": 200}
    table = compare_scores(store, where=where, resamples=10)
    assert set(table["corruptions"]) == {origin}
    assert set(table["shifted_images"]) == {test_images}

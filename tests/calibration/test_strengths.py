"""A store with both strengths of generated corruptions is fitted on one."""

from dataclasses import replace

import pytest

from bmc.calibration.fitting import fit_score
from bmc.errors import BmcError
from tests.support.scores import FITTING_SETS, TEST_SETS, write_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    old = FITTING_SETS[1:] + TEST_SETS[1:]
    new = [replace(name, origin="generated_small") for name in old[:2]]
    return write_store(tmp_path_factory.mktemp("both"), [TEST_SETS[0], *old, *new], range(200))


def test_the_user_must_choose(store):
    choices = r"origin=generated .*ImageNet-C.*\n.*origin=generated_small .*CIFAR-10-C"
    with pytest.raises(BmcError, match=choices):
        fit_score(store)


@pytest.mark.parametrize("origin", ["generated", "generated_small"])
def test_only_the_chosen_strength_is_read(store, origin):
    fitted = fit_score(store, where={"origin": origin})
    assert fitted.fitted_on["images"] == {"clean": 200, "snow": 200}

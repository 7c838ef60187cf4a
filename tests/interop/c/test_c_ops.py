"""The table of ops on ARM. OARLOCK_TEST_ALL_TARGETS=1 runs all of it."""

import pytest

from oarlock.interop.replay import without_state
from tests.backends.test_ops import GROUPS, SPECIAL, assert_values, value_program
from tests.interop.c.programs import ARM, EVERYTHING, Driver, model_of

SHARE = [(SPECIAL, "float32"), *GROUPS[3::29]]


@pytest.mark.parametrize("target", ARM)
@pytest.mark.parametrize(("family", "dtype"), GROUPS if EVERYTHING else SHARE)
def test_values(tmp_path, target, family, dtype):
    model, state = without_state(model_of(value_program(family, dtype)))
    driver = Driver(model, tmp_path / "library", target)
    assert_values(lambda feeds: driver.ask(driver.tensors(feeds | state))[0].outputs, family, dtype)

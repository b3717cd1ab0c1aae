import numpy as np

from recgap_core.stable import digest


def test_numpy_scalars_have_the_digest_of_the_values_that_they_equal():
    assert digest(np.int64(80), np.str_("a"), np.True_) == digest(80, "a", True) != digest(81, "a", True)

import numpy as np
import pytest
from matplotlib.figure import Figure

from qkern.studies import grover


def test_the_quick_study_draws_every_figure_and_confirms_the_paper(tmp_path):
    tables = grover.run(tmp_path, quick=True)
    figures = {"kernel", "accuracy", "margin", "classical-bound", "queries", "several-marked"}
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
    kernel, margin, guesses = (tables[name] for name in ("Kernel against distance", "Margin", "Classical bound"))
    np.testing.assert_allclose(kernel["circuit"], kernel["overlap squared"], atol=1e-9)
    np.testing.assert_allclose(margin["margin"], margin["2M/N"], atol=1e-9)
    np.testing.assert_allclose(guesses["accuracy"][:-1], guesses["1/2 + X/N"][:-1], atol=0.07)
    np.testing.assert_allclose(tables["Several marked elements"]["chance of clean ancillas"], [1, 1 / 2, 1 / 4])
    exponents = tables["Query exponents"]
    np.testing.assert_allclose(exponents["fitted exponent"], exponents["theory"], rtol=0.3)


@pytest.mark.slow
def test_query_exponents_up_to_two_to_the_fourteen():
    counted, exponents = grover.queries(grover.FULL, Figure()).values()
    assert (counted["N"].min(), counted["N"].max()) == (2**4, 2**14)
    np.testing.assert_allclose(exponents["fitted exponent"], [1, 1, 0.5, 0.5], atol=0.05)

"""What each kind of reader chooses as references, and how it scores outcomes."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from qkern import Circuit
from qkern.backend import Counts, TooLargeError
from qkern.feature_maps import AngleMap
from qkern.ir import lower
from qkern.mitigation.overlaps import OverlapReader
from qkern.mitigation.parities import Bases, ParityReader
from qkern.mitigation.response import Response, variance_at
from qkern.primitives.expectations import Expectations
from qkern.primitives.observables import Observables
from qkern.runtime import Executor, Measurements, Region, RunOptions
from qkern.runtime.request import Run

TEMPLATE, ROWS = AngleMap().angles(np.array([[0.0, 0.0], [2.0, 1.0]]))
ONE = np.ones((1, 1), dtype=bool)


def overlaps():
    return OverlapReader(TEMPLATE, ROWS, np.array([0]), np.array([1]), True)


def parities(*observables):
    given = Observables.of(observables, TEMPLATE.circuit)
    return Expectations(Executor(RunOptions()), TEMPLATE, ROWS, given).pieces(1, {})[0].reader(True)


def part(*tallies):
    zeros = np.zeros(len(tallies), dtype=np.intp)
    return Measurements(np.arange(len(tallies)), zeros, zeros + 0.5, Counts.from_dicts(tallies, 2))


def test_overlap_references_lie_near_the_data_and_span_its_distances():
    references = overlaps()._references(400, np.random.default_rng(0))
    assert references[:, 0].std() == pytest.approx(0.15, abs=0.01)
    distances = ((references[:, 1] - references[:, 0]) / (ROWS[1] - ROWS[0])).reshape(-1, 4, 2)
    assert distances.min(axis=(0, 2)) == pytest.approx([0, 0.7, 0.35, 0.7], abs=0.02)
    assert distances.max(axis=(0, 2)) == pytest.approx([0, 1, 0.5, 1], abs=0.02)
    true, verified = overlaps()._true_values(Run("", "", "plain", references=references))
    assert verified
    assert true.ravel() == pytest.approx((np.cos(np.diff(references, axis=1) / 2) ** 2).prod(axis=2).ravel())


def test_overlap_scores_undo_readout_errors():
    """The outcomes 00, 10, 01 and 11 have the chances 0.5, 0.3, 0.1 and 0.1, and bit 0 is misread one time in 10."""
    signs, read = np.array([[[1.25, -1.25], [1, -1]]]), part({"00": 48, "10": 32, "01": 10, "11": 10})
    sums = overlaps()._sums(read, signs, ONE, np.zeros(1, dtype=np.intp))
    assert (overlaps().range.floor, sums.shots.item(), sums.total.item()) == pytest.approx((0.25, 100, 50))
    assert sums.squares.item() == pytest.approx(48 * 1.125**2 + 32 * 0.125**2)


def run_of_self_overlaps(tallies, readout=0.0, error=0.0):
    return SimpleNamespace(
        run=Run("run", "layout", "twirled", references=np.zeros((len(tallies), 2, 2))),
        regions=(Region("0", ((readout, readout),) * 2, error),),
        num_ended=1,
        of_references=lambda: [part(*tallies)],
    )


def test_self_overlaps_alone_give_the_survival_and_bars_that_grow_with_its_loss():
    """Depolarising noise leaves 0.6 of the signal."""
    tallies = dict.fromkeys(("01", "10", "11"), 10**11) | {"00": 7 * 10**11}
    fit = overlaps().fit(run_of_self_overlaps([tallies] * 4, error=0.4))
    assert fit.survival[0].ravel() == pytest.approx([0.6] * 3)
    assert (fit.line.slope.item(), fit.line.offset.item(), fit.loss.item()) == pytest.approx((0.6, 0, 0.4), abs=1e-5)
    assert variance_at(fit.line.variance, 0.75) == pytest.approx(0, abs=1e-9)


def test_the_calibration_predicts_the_slope_that_is_left_once_readout_is_corrected():
    assert overlaps()._expected_slope(Region("0", ((0.1, 0.1),) * 2, 1 - 0.81 * 0.5)) == pytest.approx(0.5)


def test_references_that_prove_too_entangled_to_simulate_tell_nothing():
    simulator = mock.Mock(**{f"{task}.side_effect": TooLargeError for task in ("overlaps", "expectations")})
    for name, reader, known in ("overlaps", overlaps(), 1), ("parities", parities("Z0"), 0):
        run = Run("", "", "plain", references=reader._references(4, np.random.default_rng(0)))
        with mock.patch(f"qkern.mitigation.{name}.simulator_for", return_value=simulator):
            true, verified = reader._true_values(run)
        assert (np.isfinite(true).sum(), verified) == (known, False)


def test_a_qubit_is_judged_mostly_by_its_shortest_parity():
    slope = np.array([[0.9, 0.5**2]])
    fit = SimpleNamespace(signs=np.array([[[1.0, -1.0]] * 2]), line=Response(0 * slope, slope, np.zeros((4, 1, 2))))
    assert parities("Z0", "Z0 Z1")._survival(None, [], fit)[2].ravel() == pytest.approx([(16 * 0.9 + 0.5) / 17, 0.5])


def test_a_refusal_quotes_the_best_region_by_its_weakest_signal():
    reader, survival = overlaps(), np.array([[0.9, 0.01], [0.8, 0.03]])
    reader.fit = lambda counts: SimpleNamespace(survival=(survival, np.full((2, 2), 0.002)))
    assert "only 3.0% (+-0.2%)" in str(reader.refusal(None))


def test_parities_are_scored_only_in_the_bases_that_measure_them():
    reader = parities("Z0 Z1", "Z0", "X1")
    signs, read = np.array([[[2.0, -2.0], [1, -1]]]), part({"00": 3, "11": 1}, {"01": 5})
    sums = reader._sums(read, signs, *reader._placement(read.items)[1:])
    assert np.array(sums).tolist() == [[[4, 4, 0], [0, 5, 5]], [[8, 4, 0], [0, 10, -5]], [[16, 16, 0], [0, 20, 5]]]


def test_a_reference_informs_only_the_parities_whose_basis_it_was_read_in():
    reader = parities("Z0 Z1", "Z0", "X1")
    references = reader._references(2, np.random.default_rng(0))
    true, verified = reader._true_values(Run("", "", "plain", references=references))
    (a, b), (c, d) = references[:, 0, :2]
    expected = [[np.cos(a) * np.cos(b), np.cos(a), np.nan], [np.nan, np.cos(c), np.sin(d)]]
    assert verified
    assert true == pytest.approx(np.array(expected), nan_ok=True)
    assert (reader.num_groups, parities("Z0", "Z1").num_groups) == (2, 1)


def test_a_circuit_without_angles_has_references_in_nearby_bases():
    template = lower(Circuit(1).add("h", 0))[0]
    given = Observables.of("X0", template.circuit)
    reader = Expectations(Executor(RunOptions()), template, np.empty((1, 0)), given).pieces(1, {})[0].reader(True)
    turns = reader._references(200, np.random.default_rng(0)) - [0, -np.pi / 2]
    assert (turns.min(), turns.max()) == pytest.approx((-0.4, 0.4), abs=0.02)


@pytest.mark.parametrize("value", [0, 1])
def test_no_reference_is_made_to_give_zeros_if_a_condition_holds_on_zeros(value):
    template = lower(Circuit(2).add("h", 0).add("measure", 0, bit=0).add("x", 1, condition={0: value}))[0]
    bases = Bases(template, np.empty((1, 0)), np.empty((1, 0)), np.zeros(1, dtype=int), np.zeros(1, dtype=int))
    reader = ParityReader(bases, [(1,)], ONE, True)
    reader.simulates = False
    assert reader.are_possible("twirled") == bool(value)

"""Reading runs whose counts are their expected values, so that every result has a closed form."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from qkern import Circuit
from qkern.backend import Counts
from qkern.ir import Feature, lower
from qkern.mitigation.parities import Bases, ParityReader
from qkern.mitigation.pooling import Fit, Pool, Range, Sums
from qkern.mitigation.references import _ReferenceCounts
from qkern.mitigation.response import Response, variance_at
from qkern.runtime import Measurements, Region
from qkern.runtime.request import Run

SHOTS = 10**12
TEMPLATE = lower(
    Circuit(1, []).add("ry", 0, angle=Feature(0)).add("rz", 0, angle=Feature(1)).add("ry", 0, angle=Feature(2))
)[0]
TRUE = np.resize([0.9, -0.6, -0.9, 0.6, 0.6, -0.9, -0.6, 0.9], 64)


def reader(rows=4):
    """Reads Z on one qubit."""
    bases = Bases(TEMPLATE, np.zeros((rows, 1)), np.zeros((1, 2)), np.arange(rows), np.zeros(rows, dtype=int))
    return ParityReader(bases, [(0,)], np.ones((1, 1), dtype=bool), True)


def measured(items, regions, times, means, shots=SHOTS):
    items, regions, times, zeros = map(np.ravel, np.broadcast_arrays(items, regions, times, shots * (1 + means) / 2))
    zeros = np.rint(zeros).astype(np.int64)
    return Measurements(items, regions, times * 1.0, Counts.from_table(np.stack([zeros, shots - zeros], axis=1)))


def record(name, slopes, items, regions, true, times=0.5, drift=0.0, offset=0.0, shots=SHOTS, calibrating=False):
    """A run in which region ``r`` gives ``offset + slopes[r] * true``, times a gain that grows by ``drift``."""

    def part(items, regions, times, true):
        means = offset + np.array(slopes)[regions] * (1 + drift * (np.array(times) - 0.5)) * true
        return [measured(items, regions, times, means, shots)]

    known, numbers = np.ones(64) if calibrating else TRUE, np.arange(64)[:, None]
    inputs = np.column_stack([np.arccos(known), np.zeros((64, 2))])[:, None]
    return SimpleNamespace(
        run=Run(name, "layout", "twirled" if calibrating else "plain", references=inputs, calibrating=calibrating),
        regions=tuple(Region(str(r), ((0.0, 0.0),), 0.0, (10 + r,)) for r in range(len(slopes))),
        num_ended=1,
        of_items=lambda: part(items, regions, times, np.array(true)),
        of_references=lambda: part(numbers, np.arange(len(slopes)), (numbers + 0.5) / 64, known[:, None]),
    )


def estimate(*records, donor=None):
    coverage = SimpleNamespace(records=dict(enumerate(records)), donor=lambda own, accept: donor or own)
    return reader().estimate(coverage, 4)


def test_each_region_of_each_run_is_corrected_by_its_own_references():
    first = record("first", [0.9, 0.4], [0, 1, 3], [0, 1, 0], [0.5, -0.3, 0.8], offset=0.02)
    second = record("second", [0.6], [2, 3], [0, 0], [0.7, 0.8])
    found = estimate(first, second)
    assert found.values.ravel() == pytest.approx([0.5, -0.3, 0.7, 0.8], abs=1e-6)
    assert found.raw.ravel() == pytest.approx([0.47, -0.1, 0.42, (0.74 + 0.48) / 2])
    assert found.shots.ravel().tolist() == [SHOTS] * 3 + [2 * SHOTS]
    assert found.report.qubits.qubit.tolist() == [11, 10, 10]
    assert found.report.qubits.measured_error.tolist() == pytest.approx([0.3, 0.2, 0.05])
    held_out = found.report.references
    assert held_out.mitigated.tolist() == pytest.approx(held_out.true.tolist())
    assert held_out[held_out.run == 1].raw.tolist() == pytest.approx(0.6 * TRUE)


def test_a_correction_that_harms_the_references_is_not_applied():
    """The device is nearly perfect, but its calibration states a readout bias that the fit cannot take back."""
    run = record("run", [0.98], range(4), 0, 0.5, shots=10**4)
    run.regions = (replace(run.regions[0], readout=((0.0, 0.6),)),)
    with mock.patch.object(ParityReader, "_offset_doubt", return_value=1e-4):
        found = estimate(run)
    assert found.values == pytest.approx(found.raw, abs=0.002)
    assert found.errors.ravel() == pytest.approx([0.02 * np.sqrt(np.mean(TRUE**2))] * 4, abs=0.008)
    held_out = found.report.references
    assert held_out.mitigated.tolist() == pytest.approx(held_out.raw.tolist(), abs=0.002)


def test_drift_is_followed_within_a_run_but_not_carried_to_another():
    drifting = record("drifting", [0.8], range(4), 0, 0.5, times=[0, 0.3, 0.6, 1], drift=-0.2)
    found = estimate(drifting)
    assert found.raw.ravel() == pytest.approx([0.44, 0.416, 0.392, 0.36])
    assert found.values.ravel() == pytest.approx([0.5] * 4, abs=1e-5)
    assert found.report.drift.signal.tolist() == pytest.approx(1 - 0.2 * (found.report.drift.time - 0.5), abs=1e-3)
    other = record("other", [0.8], range(4), 0, 0.5, times=[0, 0.3, 0.6, 1])
    assert estimate(other, donor=drifting).values.ravel() == pytest.approx([0.5] * 4, abs=1e-4)


@pytest.mark.parametrize(("errors_from_zero", "kept"), [(4, 0.75), (1.9, 0)])
def test_drift_is_shrunk_as_far_as_scatter_explains_it(errors_from_zero, kept):
    numbers, true = np.arange(64), np.full((64, 1), 0.5)
    time, scatter = (numbers - 31.5) / 64, 0.01 * np.resize([1, -1, -1, 1], 64)
    rate = errors_from_zero * 0.01 / np.linalg.norm(time)
    parts = [measured(numbers, 0, time + 0.5, 0.1 + 0.4 * (1 + rate * time + scatter))]
    counts = _ReferenceCounts(reader(), parts, true, np.array([[[1.0, -1.0]]]))
    response = SimpleNamespace(offset=np.array([[0.1]]), slope=np.array([[0.8]]))
    assert counts.drift(response)[0] == pytest.approx(kept * rate)


def test_the_error_bar_holds_the_shots_the_fit_and_the_model():
    run = record("run", [0.8], range(4), 0, [0, 0.5, -0.5, 1], shots=10**4)
    fit, found, true = reader().fit(run), estimate(run), np.array([0, 0.5, -0.5, 1])
    noise = np.mean(1 - (0.8 * TRUE) ** 2) / 10**4
    model = noise / np.sqrt(2 * 64) / 2
    constant = 0.75 * model + noise / 64 + model * (0.5 + 12 / 64)  # the last part is for coherent errors
    terms = fit.line.variance.ravel()
    assert terms[[0, 3]] == pytest.approx([constant, model / 3], 0.05)
    assert terms[2] == pytest.approx(noise / np.sum(TRUE**2), 0.15)
    variance = (1 - (0.8 * true) ** 2) / 10**4 + variance_at(terms, true)
    assert found.errors.ravel() == pytest.approx(np.sqrt(variance) / 0.8, 1e-3)
    held_out = found.report.references.error.to_numpy()
    assert held_out == pytest.approx(
        estimate(record("run", [0.8], range(4), 0, TRUE[:4], shots=10**4)).errors[[0, 1, 2, 3, 3, 2, 1, 0] * 8, 0], 1e-3
    )


def test_references_unlike_the_data_widen_the_bars_by_the_loss_of_signal():
    true = np.array([0, 0.4, -0.8, 1])
    found = estimate(record("run", [0.8], range(4), 0, true, calibrating=True))
    of_offset = 0.003 * (1 - true) / 0.8
    assert found.values.ravel() == pytest.approx(true, abs=3e-3)
    assert found.errors.ravel() == pytest.approx(np.sqrt(0.2**2 * (0.05**2 + 0.25 * true**2) + of_offset**2), 1e-3)


def test_untwirled_references_leave_an_offset_more_open():
    run = record("run", [0.8], 0, 0, 0, calibrating=True)
    run.run = replace(run.run, variant="plain")
    assert estimate(run).errors[0, 0] == pytest.approx(np.hypot(0.05 / 0.8, 0.2 * 0.05), 0.02)


def test_without_references_the_calibration_is_used_and_doubted():
    run, true = record("run", [0.8], range(4), 0, [0, 0.25, -0.25, 0.5]), np.array([0, 0.25, -0.25, 0.5])
    run.regions, run.of_references = (Region("0", ((0.1, 0.1),), 0.0),), list
    found = estimate(run)
    assert found.values.ravel() == pytest.approx(true, abs=1e-3)
    assert found.errors.ravel() == pytest.approx((0.2 + 0.15) * np.hypot(0.05, 0.5 * true))


@pytest.mark.parametrize(
    ("slopes", "shots", "dead"),
    [
        ([0.9, 0.04, 0.06], SHOTS, [False, True, False]),
        ([0.9, 0.06], 32, [False, True]),  # within three standard errors of nothing
        ([0.9, 0.0], 2, [False, False]),  # too few shots to be sure
    ],
)
def test_a_region_is_dead_once_its_references_are_sure_of_it(slopes, shots, dead):
    assert reader().dead_regions(record("run", slopes, 0, 0, 0, shots=shots)).tolist() == dead


@pytest.mark.parametrize(("error", "dead"), [(0.076, True), (0.077, False)])
def test_being_sure_means_three_standard_errors_below_a_quarter(error, dead):
    own = reader()
    own.fit = lambda counts: SimpleNamespace(survival=(np.array([[0.02]]), np.array([[error]])))
    assert own.dead_regions(None).tolist() == [dead]


def sums(shots, mean):
    return Sums(*np.array([shots, shots * mean, shots], dtype=float).reshape(3, 1, 1))


def line(slope, offset=0.0, variance=(0, 0, 0), spread=0.0):
    cell = np.ones((1, 1))
    response = Response(offset * cell, slope * cell, np.reshape([*variance, spread], (4, 1, 1)))
    return Fit(None, response, 0 * cell, cell, 0 * cell, 0 * cell, 0 * cell)


def pooled(*parts, floor=0.0):
    """One value from circuits that are given as their sums, their fit and their gain."""
    pool = Pool((1, 1), Range(-1.0, floor))
    for counted, fit, gain in parts:
        known = reader()._tables(fit, None) if fit else {}
        pool.add(np.zeros(1, dtype=int), counted, known | {"slope": gain * known.get("slope", 1)})
    found = pool.corrected(pool.estimate(), [0] * 4) if parts[0][1] else pool.estimate()
    return found.values.item(), found.errors.item()


def test_fits_are_pooled_by_their_shots():
    exact, doubted = line(0.9, 0.02), line(0.4, -0.04, (4e-4, 8e-4, 16e-4), 12e-4)
    true, slope = -0.5, (3 * 0.9 + 0.4 * 1.25) / 4
    parts = (sums(3 * SHOTS, 0.02 + 0.9 * true), exact, 1), (sums(SHOTS, -0.04 + 0.5 * true), doubted, 1.25)
    variance = 1e-4 + 2e-4 * true + 4e-4 * true**2 + 3e-4 * abs(true)
    assert pooled(*parts) == pytest.approx((true, np.sqrt(variance) / slope), 1e-5)


def test_the_line_starts_at_the_value_of_random_bits():
    assert pooled((sums(SHOTS, 0.25 + 0.5 * 0.5), line(0.5), 1), floor=0.25)[0] == pytest.approx(0.75)


def test_a_value_that_is_mostly_noise_is_drawn_towards_that_of_random_bits():
    fit = line(0.5, variance=(0.25**2, 0, 0))
    assert pooled((sums(SHOTS, 0.4), fit, 1)) == pytest.approx((0.8 / 2, 0.5))
    assert pooled((sums(SHOTS, 0.01), line(0, variance=(0.25**2, 0, 0)), 1)) == pytest.approx((0, 1), abs=1e-4)


def test_values_stay_within_their_bounds_and_errors_above_zero():
    assert pooled((sums(SHOTS, 0.7), line(0.5), 1))[0] == 1
    assert pooled((sums(9, 1), None, 1)) == pytest.approx((1, np.sqrt((1 - 0.9**2) / 9)))


@pytest.mark.parametrize(
    ("items", "twirls", "circuits", "references"),
    [
        (1, 1, 2, 2),
        (10, 1, 12, 12),
        (100, 1, 24, 24),
        (10**4, 1, 192, 192),
        (1, 16, 32, 4),
        (50, 32, 384, 24),
        (100, 32, 768, 24),
    ],
)
def test_the_number_of_references_follows_the_items(items, twirls, circuits, references):
    source = SimpleNamespace(twirls=twirls, variant="twirled")
    assert reader().size(items, items * twirls, source) == circuits
    assert len(reader().choose(circuits, source, np.random.default_rng(0))[0]) == references


def test_untwirled_circuits_get_as_many_references_as_can_be_simulated():
    own, source = reader(), SimpleNamespace(twirls=1, variant="plain")
    for most, expected in (24, 24), (7, 6), (0, 0):
        own._simulates = lambda count, most=most: count <= most
        assert (own.size(100, 100, source), own.are_possible("plain")) == (expected, expected > 0)

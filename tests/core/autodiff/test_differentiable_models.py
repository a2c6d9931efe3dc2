"""Gradients of kernels and features against central differences of the models' own values."""

import numpy as np
import pytest

from qkern import FidelityKernel, ProjectedKernel, QuantumFeatures, RandomizedKernel, TrainedKernel, get_backend
from qkern.autodiff import Function, Wanted
from qkern.backend import BudgetError, Simulator
from qkern.feature_maps import AmplitudeMap, ChebyshevMap, ReuploadingMap, ZZMap
from qkern.kernels.projected import RADIAL

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(-0.8, 0.8, (4, 3)), RNG.uniform(-0.8, 0.8, (3, 3))


class StatesOnly(Simulator):
    """Has no adjoint method, so gradients take the shift rule."""

    def states(self, template, angles):
        return get_backend("local").states(template, angles)


class SquareGradientOnly(StatesOnly):
    """A plugin that knows only the three-argument gradient."""

    calls = 0

    def overlap_gradient(self, template, angles, weights):
        self.calls += 1
        return get_backend("local").overlap_gradient(template, angles, weights)


def gradients(model, sides, wanted=None):
    function = Function(model)
    weights = function.initial_weights(sides[0].shape[1])
    values, backward = function.forward(sides, weights)
    by_value = np.random.default_rng(1).normal(size=values.shape)
    return values, by_value, backward(by_value, wanted or Wanted([True] * len(sides), True))


def assert_gradients(model, *sides):
    function, width = Function(model), sides[0].shape[1]
    arguments = [*sides, function.initial_weights(width)]

    def own_values(*arguments):
        moved = function.with_weights(arguments[-1], width)
        return moved(*arguments[:-1]) if function.takes_pairs else moved.fit_transform(arguments[0])

    values, by_value, found = gradients(model, sides)
    np.testing.assert_allclose(values, own_values(*arguments), atol=1e-7)
    for place, gradient in enumerate(found):
        if gradient.size:
            step = 1e-6 * np.random.default_rng(place).normal(size=gradient.shape)
            up, down = (
                own_values(*arguments[:place], arguments[place] + s, *arguments[place + 1 :]) for s in (step, -step)
            )
            assert abs(np.sum(gradient * step)) > 1e-11
            assert np.sum(gradient * step) == pytest.approx(np.sum(by_value * (up - down)) / 2, rel=1e-4)


@pytest.mark.parametrize("sides", [(X,), (X, Y)], ids=["square", "rectangular"])
@pytest.mark.parametrize("backend", ["local", "local:mps", StatesOnly()], ids=["local", "mps", "shift"])
@pytest.mark.parametrize("kernel", [FidelityKernel, ProjectedKernel])
def test_kernels(kernel, backend, sides):
    # Its controlled rotations have two frequencies, and its angles are products of weights and features.
    assert_gradients(kernel(ChebyshevMap(bandwidth=[0.5, 1.0, 0.8]), backend=backend), *sides)


@pytest.mark.parametrize("backend", ["local", StatesOnly()], ids=["adjoint", "shift"])
def test_a_slot_that_several_gates_read(backend):
    assert_gradients(FidelityKernel(ZZMap(bandwidth=0.3), backend=backend), X, Y)


@pytest.mark.parametrize("outer", [*RADIAL, "linear"])
def test_outer_kernels_on_pairs_with_a_fitted_gamma(outer):
    assert_gradients(ProjectedKernel(ReuploadingMap(), observables="pairs", outer=outer).fit(X), X)


@pytest.mark.parametrize(
    "backend", ["local", "local:mps", "local:lightcone", StatesOnly()], ids=["local", "mps", "cones", "shift"]
)
@pytest.mark.parametrize("observables", ["pairs", ["X1", {"Z0 Y2": 0.5, "X1": -2, "I": 3}]], ids=["pairs", "sums"])
def test_features(observables, backend):
    assert_gradients(QuantumFeatures(ChebyshevMap(), observables, backend=backend), X)


@pytest.mark.parametrize("kernel", [FidelityKernel, ProjectedKernel])
def test_sixty_qubits(kernel):
    assert_gradients(kernel(ReuploadingMap(bandwidth=0.1)), np.tile(X, 20), np.tile(Y, 20))


def test_sums_products_and_multiples():
    fidelity, projected = FidelityKernel(ReuploadingMap()), ProjectedKernel(ChebyshevMap())
    assert_gradients(0.3 * fidelity * projected + FidelityKernel(ZZMap(bandwidth=0.2)), X, Y)


def test_a_term_that_occurs_twice_has_its_own_weights_each_time():
    kernel, weights = FidelityKernel(ReuploadingMap()), np.random.default_rng(1).normal(size=(3, 12))
    first, second, third = (FidelityKernel(ReuploadingMap(weights=own))(X) for own in weights)
    values, _ = Function(kernel * kernel + 2 * kernel).forward([X], weights.ravel())
    np.testing.assert_allclose(values, first * second + 2 * third)
    assert kernel.usage.circuits == 3 * len(X)
    assert_gradients(kernel * kernel + 2 * kernel, X, Y)


def test_a_plugin_with_only_the_square_gradient():
    backend = SquareGradientOnly()
    assert_gradients(FidelityKernel(ReuploadingMap(), backend=backend), X, Y)
    assert backend.calls == 1


def test_a_map_with_its_own_encoding():
    assert_gradients(FidelityKernel(AmplitudeMap()), X, Y)
    with pytest.raises(ValueError, match="no derivative in column 0 of row 1"):
        gradients(FidelityKernel(AmplitudeMap()), [np.array([[1.0, 2, 3, 4], [0, 1, 0, 1]])])


@pytest.mark.parametrize("sides", [(X,), (X, Y)], ids=["square", "rectangular"])
@pytest.mark.parametrize("kernel", [FidelityKernel, ProjectedKernel])
def test_shots_follow_the_plan_and_approach_the_exact_gradient(kernel, sides):
    model = kernel(ReuploadingMap(reps=1), shots=10**6, random_state=0)
    function, wanted = Function(model), Wanted([True] * len(sides), True)
    plan = function.plan(sides, function.initial_weights(3), wanted)
    assert model.usage.shots == 0
    for found, exact in zip(
        gradients(model, sides)[2], gradients(kernel(ReuploadingMap(reps=1)), sides)[2], strict=True
    ):
        assert 1e-6 < abs(found - exact).max() < 0.02
    assert model.usage.shots == plan.shots


def test_only_the_wanted_gates_are_shifted():
    function = Function(FidelityKernel(ReuploadingMap(reps=1), shots=10))
    weights = function.initial_weights(3)
    entries = [
        function.plan([X, Y], weights, wanted).entries
        for wanted in (Wanted([False, False], False), Wanted([True, False], False), Wanted([False, False], True))
    ]
    assert entries == [12, 12 + 12 * 2 * 3, 12 + 2 * 12 * 2 * 6]


@pytest.mark.parametrize(("sides", "values"), [([X], 6), ([X, Y], 12)])
def test_a_budget_refuses_the_gradient_before_it_spends(sides, values):
    # There is room for the gradient of one side of the rectangle, but not for both.
    model = FidelityKernel(ReuploadingMap(), shots=100, max_shots=50_000)
    with pytest.raises(BudgetError):
        gradients(model, sides)
    assert model.usage.shots == 100 * values


def test_a_noisy_device_gives_the_gradient_within_its_plan():
    backend, rows = get_backend("emulator", two_qubit_error=0.05, readout_error=0.05), X[:2, :2]
    model = QuantumFeatures(ZZMap(reps=1), ["X0", "Y1"], backend=backend, shots=20_000, random_state=0)
    plan = Function(model).plan([rows], np.empty(0), Wanted([True], False))
    found, exact = (gradients(m, [rows])[2][0] for m in (model, QuantumFeatures(ZZMap(reps=1), ["X0", "Y1"])))
    assert abs(found - exact).max() < 0.1 * abs(exact).max()
    assert 0 < model.usage.shots <= plan.shots


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (RandomizedKernel(), TypeError, "cannot differentiate a RandomizedKernel"),
        (ProjectedKernel(outer=np.inner), TypeError, "QuantumFeatures instead"),
        (FidelityKernel(bit_flips=1), ValueError, "bit_flips=0"),
        (FidelityKernel(ZZMap(bandwidth=-1)), ValueError, "bandwidth must be"),
        (FidelityKernel(ReuploadingMap(weights=[1.0])), ValueError, "12 weights here, but 1 were given"),
    ],
)
def test_refusals(model, error, message):
    with pytest.raises(error, match=message):
        gradients(model, [X])


def test_no_term_of_a_sum_runs_unless_all_can_afford_the_pass():
    def terms(budget):
        rich, poor = FidelityKernel(ZZMap(), shots=10), ProjectedKernel(ZZMap(), shots=10, max_shots=budget)
        return rich, Function(rich + 2 * poor)

    rich, function = terms(1)
    with pytest.raises(BudgetError):
        function.forward([X], np.empty(0))
    assert rich.usage.shots == 0
    rich, function = terms(3 * 10 * len(X))
    values, backward = function.forward([X], np.empty(0))
    with pytest.raises(BudgetError):
        backward(values, Wanted([True], False))
    assert rich.usage.shots == 10 * 6


def test_a_trained_kernel_is_differentiated_from_its_trained_weights():
    trained = TrainedKernel(FidelityKernel(ReuploadingMap()), max_iter=2).fit(X, [0, 1, 0, 1])
    function = Function(trained)
    np.testing.assert_allclose(function.forward([X], function.initial_weights(3))[0], trained(X))

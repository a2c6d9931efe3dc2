import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import qkern
from qkern import QSVC, DiscreteLog, FidelityKernel, GroverSearch, IntervalKernel, PatternSearch
from qkern.algorithms import iterations_and_phase, marking_oracle, sign_oracle
from qkern.backend import BackendError, BudgetError, Counts, Sampler, Target, TooLargeError
from qkern.datasets import make_discrete_logs, make_indicators, make_pattern_images, make_pattern_texts
from qkern.feature_maps import GroverMap
from qkern.ir import Circuit, gate
from qkern.learn.indicator_learner import APPROACHES, IndicatorLearner
from qkern_local.sparse import SparseEngine
from support.intervals import closed_form


class Scrambling(Sampler):
    """Each measured bit is flipped with a given chance."""

    def __init__(self, chance, num_qubits=None):
        self.chance, self.target = chance, Target(num_qubits, noisy=True)

    def sample(self, program, angles, shots, seed):
        ideal = SparseEngine().sample(program, angles, shots, seed)
        order = np.argsort(ideal.circuit, kind="stable")
        bits = np.repeat(ideal.bits[order], ideal.tally[order], axis=0).reshape(len(angles), shots, -1)
        return Counts.from_samples(bits ^ (np.random.default_rng(seed).random(bits.shape) < self.chance))


def test_one_shot_and_one_check_find_each_element():
    X, _, positions = make_indicators(30, 1000, sparse=True, return_positions=True, random_state=0)
    search = GroverSearch()
    assert (search.fit_transform(X) == positions).all()
    result = search.search(X)
    assert [set(each.tolist()) for each in (result.shots, result.checks, result.queries)] == [{1}, {1}, {25 + 1}]
    assert search.usage.shots == len(np.unique(positions))  # the second call ran nothing


def test_plain_grover_is_repeated_where_it_misses():
    result = GroverSearch(exact=False, random_state=0).search(np.eye(8))
    assert result.positions.ravel().tolist() == list(range(8))
    assert (result.queries == 2 * result.shots + result.checks).all()


def test_noise_costs_shots_but_never_a_wrong_answer():
    search = GroverSearch(backend=Scrambling(0.2), twirl=False, random_state=0)
    assert search.plan(np.eye(8)).shots == 8 * 16
    result = search.search(np.eye(9, 8))
    assert result.positions.ravel().tolist() == [*range(8), -1]
    assert result.guessing.tolist() == [1 / 8] * 8 + [0]
    assert result.success_per_shot[:8].mean() == pytest.approx(0.8**3, abs=0.1)
    assert "against 0.125 by guessing" in str(result)
    found = PatternSearch("11", backend=Scrambling(0.2), random_state=0).transform(["0110", "1100", "1001"])
    assert found.ravel().tolist() == [1, 0, -1]


def test_noise_alone_finds_little_more_than_one_guess_would():
    search = GroverSearch(backend=Scrambling(0.5), twirl=False, random_state=0)
    result = search.search(np.eye(32))
    assert result.found.sum() <= 4
    assert result.checks.mean() < 3
    assert result.success_per_shot[~result.found].mean() == pytest.approx(1 / 32, abs=0.01)
    with pytest.raises(BackendError, match=r"noise hid the answer .* against 0.0312 by guessing"):
        search.transform(np.eye(32))


def test_a_weak_signal_gets_more_shots():
    result = GroverSearch(backend=Scrambling(0.36), twirl=False, random_state=0).search(np.eye(8))
    assert result.found.all()
    assert result.shots.max() > 16


def test_any_number_of_marked_elements():
    tables = np.tril(np.ones((17, 16), dtype=int), -1)[:, np.random.default_rng(0).permutation(16)]
    positions = GroverSearch(random_state=0).transform(tables).ravel()
    assert positions[0] == -1
    assert tables[np.arange(1, 17), positions[1:]].all()
    assert (positions[1:] >= 0).all()


def test_the_schedule_leaves_no_number_of_answers_uncovered():
    """From the two-dimensional rotation, the chance that every shot misses is below 10^-9 for each count."""
    for width in range(1, 11):
        share = np.arange(1, 2**width + 1) / 2**width
        start, miss = np.sqrt([share, 1 - share]), 1
        for guess, shots in dict(GroverSearch()._stages(width)).items():
            iterations, phase = iterations_and_phase(guess / 2**width)
            state = start.astype(complex)
            for _ in range(iterations):
                state[0] *= np.exp(1j * phase)
                state += (np.exp(1j * phase) - 1) * start * (start * state).sum(axis=0)
            miss *= abs(state[1]) ** (2 * shots)
        assert miss.max() < 1e-9


def test_predicates_and_circuits():
    answer = sign_oracle(Circuit(4, [gate("x", 1), gate("mcx", 0, 1, 2, 3), gate("x", 1)]))
    samples = [lambda k: k * k == 36, answer, marking_oracle([[1, 1, 0]], 3), Circuit(3)]
    result = GroverSearch(size=8).search(samples)
    assert result.positions.ravel().tolist() == [6, 5, 3, -1]
    assert result.queries[:3].tolist() == [2 + 1] * 3
    assert result.reads.tolist() == [8] * 4


def test_an_openqasm_oracle():
    oracle = "OPENQASM 3; qubit[3] q; negctrl @ ctrl @ z q[1], q[0], q[2];"
    assert GroverSearch().fit_transform([oracle]).item() == 5


@pytest.mark.parametrize("approach", APPROACHES)
def test_every_call_of_a_predicate_is_reported(approach):
    calls = []
    X = [lambda k, j=j: calls.append(k) or k == j for j in range(16)]
    learner = IndicatorLearner(approach, 4, size=16, shots=32, random_state=0).fit(X[::2], np.arange(8) < 4)
    cost = learner.predict_with_cost(X[1:4:2])[1]
    costs = np.add(learner.training_cost_, cost)
    assert (costs[0] if approach.startswith("classical") else costs[2]) == len(calls)
    stored = pickle.loads(pickle.dumps(learner))
    assert stored.predict_with_cost(X[1:4:2])[1].queries == cost.queries or approach.startswith("quantum")
    assert cost.reads == (0 if approach.startswith("classical") else 32)


@pytest.mark.parametrize("approach", APPROACHES[2:])
def test_work_that_is_not_repeated_is_not_counted(approach):
    learner = IndicatorLearner(approach, shots=10, random_state=0).fit(np.eye(4)[[0, 0, 2, 2]], [0, 0, 1, 1])
    assert learner.training_cost_.shots == {"quantum kernel": 10, "quantum preprocessing": 2}[approach]
    assert learner.predict_with_cost(np.eye(4)[:1])[1].shots == 0


def test_patterns_are_found_as_python_finds_them():
    texts = ["GATTACA", "TACT", "CATTAGG", "", "TA", "naïve TACOS"]
    found = PatternSearch(pattern="TAC").fit_transform(texts)
    assert found.tolist() == [[text.find("TAC")] for text in texts]
    assert PatternSearch("AA").transform(["CAAAAAAA"]).item() in range(1, 7)


def test_a_wrapped_match_counts_only_if_asked_for():
    assert [PatternSearch("TAC", wrap=wrap).transform(["ACGGT"]).item() for wrap in (False, True)] == [-1, 4]


def test_images_give_two_columns():
    X, _, positions = make_pattern_images(8, (5, 8), wrap=True, return_positions=True, random_state=0)
    search = PatternSearch([[1, 1, 1], [1, 0, 1]], wrap=True).set_output(transform="pandas")
    found = search.fit_transform(np.concatenate([X, 0 * X[:1]]))
    assert found.columns.tolist() == ["position_0", "position_1"]
    assert found.to_numpy().tolist() == [*positions.tolist(), [-1, -1]]


@pytest.mark.parametrize(("prime", "generator"), [(3, None), (7, 5), (251, None)])
def test_discrete_logarithms(prime, generator):
    search = DiscreteLog(prime, generator, random_state=0)
    elements = np.unique([1, 2, prime // 2, prime - 1])
    logarithms = search.fit_transform(elements[:, None]).ravel().tolist()
    assert [pow(search.generator_, logarithm, prime) for logarithm in logarithms] == elements.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("prime", [211, 251])
def test_every_logarithm_takes_few_shots(prime):
    search = DiscreteLog(prime, random_state=0).fit([1])
    result = search.search([pow(search.generator_, exponent, prime) for exponent in range(prime - 1)])
    assert result.positions.ravel().tolist() == list(range(prime - 1))
    assert (result.shots == 1).mean() > 0.2


def test_pipelines_grids_and_saving(tmp_path):
    X, y = make_indicators(120, 32, start=5, random_state=0)
    pipeline = make_pipeline(GroverSearch(), QSVC(kernel=IntervalKernel(size=32), C=100))
    model = GridSearchCV(pipeline, {"qsvc__kernel__interval": [1, 8]}, cv=2).fit(X[:50], y[:50]).best_estimator_
    assert model[-1].kernel.interval == 8
    assert model.score(X[50:], y[50:]) > 0.9
    qkern.save(model, tmp_path / "model")
    for copy in pickle.loads(pickle.dumps(model)), qkern.load(tmp_path / "model"), clone(model).fit(X[:50], y[:50]):
        assert (copy.predict(X) == model.predict(X)).all()


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(GroverSearch(), QSVC(IntervalKernel(2, 4))),
        make_pipeline(PatternSearch([1]), QSVC(IntervalKernel(2, 4))),
        IndicatorLearner("classical kernel"),
        QSVC(FidelityKernel(GroverMap(2))),
    ],
)
def test_reordered_columns_are_refused(model):
    table = pd.DataFrame(np.eye(4), columns=list("abcd"))
    with pytest.raises(ValueError, match=r"\['b', 'a', 'c', 'd'\]"):
        model.fit(table, [0, 0, 1, 1]).predict(table[list("bacd")])


def test_the_discrete_logarithm_problem_is_learnt():
    X, y = make_discrete_logs(90, 23, start=4, random_state=0)
    model = make_pipeline(DiscreteLog(23, random_state=0), SVC(kernel=IntervalKernel(5, 22), C=100))
    assert model.fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.9


def test_interval_kernel():
    positions = np.arange(12)
    square = IntervalKernel(4, 12)(positions[:, None])
    np.testing.assert_allclose(square, FidelityKernel(GroverMap(4))(np.eye(12)), atol=1e-9)
    np.testing.assert_allclose(IntervalKernel(4, 12, squared=False)(positions) ** 2, square)
    assert IntervalKernel(4)([0], [11]).item() == 0
    grid = pd.DataFrame({"row": positions % 5, "column": positions})
    expected = closed_form(grid.row.values, grid.row.values, 5, 2) * square
    np.testing.assert_allclose(IntervalKernel((2, 4), (5, 12))(grid), expected)
    assert IntervalKernel(4, 12)([-1, 0, 11], [-1]).ravel().tolist() == [1, 0, 0]


def test_the_four_learners_agree_and_count_their_queries():
    positions = np.random.default_rng(1).permutation(64)[:45]
    X, y, scans, iterations = np.eye(64)[positions], positions < 32, positions + 1, 6
    for approach in APPROACHES:
        learner = IndicatorLearner(approach, 16, shots=500, random_state=0).fit(X[:40], y[:40])
        labels, cost = learner.predict_with_cost(X[40:])
        assert (labels == y[40:]).all()
        support = learner.svc_.support_
        assert (cost[:2], learner.training_cost_[:2]) == {
            "classical kernel": ((np.add.outer(scans[40:], scans[support]).sum(), 0), (39 * scans[:40].sum(), 0)),
            "classical preprocessing": ((scans[40:].sum(), 0), (scans[:40].sum(), 0)),
            "quantum kernel": tuple((n * 500 * 4 * iterations, n * 500) for n in (5 * len(support), 780)),
            "quantum preprocessing": tuple((n * (iterations + 1), n) for n in (5, 40)),
        }[approach]


@pytest.mark.parametrize(("pattern", "length"), [("1", 9), ("10", 200), ("ABAB", 30), ("GATTACA", 64)])
def test_generated_texts_hold_the_pattern_once(pattern, length):
    X, y, positions = make_pattern_texts(20, length, pattern, wrap=True, start=3, return_positions=True, random_state=0)
    for text, label, position in zip(X.tolist(), y, positions.ravel(), strict=True):
        assert [k for k in range(length) if (text + text).startswith(pattern, k)] == [position]
        assert label == (1 if 3 <= position < 3 + length / 2 else -1)


def test_generated_texts_are_varied_and_repeatable():
    X = make_pattern_texts(200, 32, "GATC", random_state=0)[0]
    assert (make_pattern_texts(200, 32, "GATC", random_state=0)[0] == X).all()
    assert all(0.22 < "".join(X).count(letter) / (200 * 32) < 0.28 for letter in "ACGT")
    assert all("GATC" in text for text in X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: GroverSearch().fit(np.eye(4)).transform(np.eye(8)), ValueError, "row 0 has 8 elements, but 4"),
        (lambda: GroverSearch(max_attempts=0).transform(np.eye(4)), ValueError, "max_attempts must be"),
        (lambda: GroverSearch(max_shots=3).transform(np.eye(4)), BudgetError, "max_shots"),
        (lambda: GroverSearch(backend=Scrambling(0, 2)).transform(np.eye(8)), TooLargeError, "needs 3 qubits"),
        (lambda: GroverSearch().fit([Circuit(21)]), TooLargeError, "20 input qubits"),
        (lambda: GroverSearch(size=1 << 40).fit([bool]), TooLargeError, "16,777,216 elements"),
        (lambda: PatternSearch("GATC").transform(["A" * 10_900]), TooLargeError, "limit is 8,192 symbols"),
        (lambda: DiscreteLog(2**31 - 1).fit([[2]]), TooLargeError, "1,048,576"),
        (lambda: PatternSearch().fit(["01"]), ValueError, "give the pattern"),
        (lambda: DiscreteLog(7).fit([[3], [7]]), ValueError, "row 1 is 7, not a whole number from 1 to 6"),
        (lambda: DiscreteLog(7).fit([[1.5]]), ValueError, "row 0 is 1.5"),
        (lambda: DiscreteLog(7).fit([[1, 2]]), ValueError, "one column"),
        (lambda: DiscreteLog(7, max_attempts=1, random_state=0).transform(range(1, 7)), BackendError, "no logarithm"),
        (lambda: IntervalKernel(2, 8)([[3], [8]]), ValueError, "row 1 of X is"),
        (lambda: IntervalKernel(5, 8)([[3]]), ValueError, "at most half"),
        (lambda: IntervalKernel((2, 2))([[3]]), ValueError, "one for each of the 1 column"),
        (lambda: IndicatorLearner("magic").fit(np.eye(4), [0, 0, 1, 1]), ValueError, "approach must be one of"),
        (lambda: make_pattern_texts(5, 3, "GATC"), ValueError, "does not fit"),
        (lambda: make_pattern_texts(5, 8, "GATC", alphabet="AC"), ValueError, "all of the pattern's"),
        (lambda: make_pattern_texts(5, 4, "0101"), ValueError, "overlaps itself"),
        (lambda: make_indicators(0), ValueError, "n_samples"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("approach", APPROACHES[2:])
def test_the_learner_takes_run_options_and_its_clones_share_a_budget(approach, tmp_path):
    X, y = np.eye(8), np.arange(8) < 4
    journalled = IndicatorLearner(approach, shots=10, journal=tmp_path / "journal")
    shots = journalled.fit(X, y).usage.shots
    assert (shots > 0, clone(journalled).fit(X, y).usage.shots) == (True, 0)
    limited = IndicatorLearner(approach, shots=10, max_shots=shots).fit(X, y)
    with pytest.raises(BudgetError):
        clone(limited).set_params(trial=2).fit(X, y)


def test_choosing_an_engine_does_not_expand_a_search(monkeypatch):
    for step in "networks", "elementary":
        monkeypatch.setattr(f"qkern_local.mps.planning.{step}", lambda *_, **__: pytest.fail("it was expanded"))
    assert PatternSearch("TATA").transform(["ACGG" * 7 + "TATA"]).tolist() == [[28]]

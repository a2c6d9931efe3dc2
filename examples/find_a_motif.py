"""Classify DNA by where it holds a motif: with a quantum kernel, and with quantum preprocessing."""

from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from qkern import QSVC, FidelityKernel, IntervalKernel, PatternSearch
from qkern.datasets import make_pattern_texts
from qkern.feature_maps import PatternMap

MOTIF, LENGTH, INTERVAL = "TATA", 50, 8

X, y = make_pattern_texts(160, LENGTH, MOTIF, alphabet="ACGT", start=10, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

direct = QSVC(kernel=FidelityKernel(PatternMap(MOTIF, INTERVAL)), C=100).fit(X_train, y_train)
print(f"quantum kernel: accuracy {direct.score(X_test, y_test):.3f}")

search = PatternSearch(MOTIF)
hybrid = make_pipeline(search, QSVC(kernel=IntervalKernel(INTERVAL, size=LENGTH), C=100)).fit(X_train, y_train)
print(f"quantum preprocessing: accuracy {hybrid.score(X_test, y_test):.3f}")

result = search.search([X_test[0], "ACGT" * 12])
print(f"{X_test[0]} has {MOTIF} at {result.positions[0, 0]}, found with {result.queries[0]} queries")
print(f"a text without it gives {result.positions[1, 0]}")

"""Classify digits by 60 qubits' worth of quantum features on a Heron graph, then plan the job for the real device.

Needs: ibm
"""

from sklearn.datasets import load_digits
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from qkern import QuantumFeatures
from qkern.feature_maps import ZZMap

DEVICE = "ibm:fake_fez"  # the stored calibration of a 156-qubit Heron; with an account, "ibm:ibm_fez"
DOLLARS_PER_SECOND = 1.60  # IBM bills device time and reports no prices, so put your own plan's rate here

X, y = load_digits(return_X_y=True)
X = VarianceThreshold(0.001).fit_transform(X)  # four of the 64 pixels are almost always blank
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=300, test_size=100, stratify=y, random_state=0)

baseline = make_pipeline(MinMaxScaler(), SVC(C=10)).fit(X_train, y_train)
print(f"RBF SVM on {X.shape[1]} pixels: accuracy {baseline.score(X_test, y_test):.3f}")

# The map entangles only qubits that the device joins, so it needs no routing there.
feature_map = ZZMap(entanglement=DEVICE, data_map="product", bandwidth=0.5)
model = make_pipeline(MinMaxScaler(), QuantumFeatures(feature_map), SVC(C=10)).fit(X_train, y_train)
print(f"RBF SVM on {model[-1].n_features_in_} quantum features: accuracy {model.score(X_test, y_test):.3f}")

# A plan runs nothing. Each row is measured once, whether it is for training or for testing.
on_device = QuantumFeatures(feature_map, backend=DEVICE, shots=1024)
plan = on_device.plan(model[0].transform([*X_train, *X_test]))
print(plan)
print(f"about ${plan.qpu_seconds * DOLLARS_PER_SECOND:,.0f} at ${DOLLARS_PER_SECOND:.2f} a second")

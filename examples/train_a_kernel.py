"""Train a re-uploading map on the wine data, with its 13 features folded onto 5 qubits."""

from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qkern import QSVC, FidelityKernel, ProjectedKernel, TrainedKernel
from qkern.feature_maps import ReuploadingMap

X, y = load_wine(return_X_y=True)
fidelity = FidelityKernel(ReuploadingMap(reps=1, n_qubits=5))
kernels = {
    "fidelity, untrained": fidelity,
    "fidelity, one bandwidth trained": TrainedKernel(fidelity, train_weights=False),
    "fidelity, weights and 13 bandwidths trained": TrainedKernel(fidelity, train_bandwidth="per_feature"),
    "projected, one bandwidth trained": TrainedKernel(ProjectedKernel(fidelity.feature_map), train_weights=False),
}
for name, kernel in kernels.items():
    # Each fold trains its own copy of the kernel, so the test rows stay unseen.
    scores = cross_val_score(make_pipeline(StandardScaler(), QSVC(kernel=kernel)), X, y, cv=3)
    print(f"{name:<45}{scores.mean():.3f}")

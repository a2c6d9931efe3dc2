"""Train a quantum SVM on the breast cancer data, compare it with an RBF SVM, and save it."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qkern

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# One qubit for each of the 30 features. The default map scales them itself.
quantum = GridSearchCV(qkern.QSVC(), {"C": [1, 10]}).fit(X_train, y_train)
classical = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 10]}).fit(X_train, y_train)
print(f"quantum {quantum.score(X_test, y_test):.3f}, RBF {classical.score(X_test, y_test):.3f}")

qkern.save(quantum.best_estimator_, "breast-cancer.qkm")
print(qkern.load("breast-cancer.qkm").predict(X_test[:5]))

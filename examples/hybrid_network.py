"""Train a small network through a quantum kernel, so that the kernel tells the three kinds of wine apart.

Needs: torch
"""

import torch
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qkern import FidelityKernel
from qkern.feature_maps import ReuploadingMap
from qkern.torch import as_module

X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
scaler = StandardScaler().fit(X_train)
train, test = (torch.tensor(scaler.transform(rows), dtype=torch.float32) for rows in (X_train, X_test))

torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(13, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
kernel = as_module(FidelityKernel(ReuploadingMap()))


@torch.no_grad()
def accuracy() -> float:
    svc = SVC(kernel="precomputed").fit(kernel(network(train)), y_train)
    return svc.score(kernel(network(test), network(train)), y_test)


print(f"test accuracy before training: {accuracy():.2f}")
same_class = torch.tensor(y_train[:, None] == y_train, dtype=torch.float32)
optimiser = torch.optim.Adam([*network.parameters(), *kernel.parameters()], lr=0.02)
for _ in range(60):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(kernel(network(train)), same_class).backward()
    optimiser.step()
print(f"test accuracy after training:  {accuracy():.2f}")

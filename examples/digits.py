"""Trains a small CNN on scikit-learn's digits, in eager mode and under Tegula, and compares the two."""

import sys
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn

EPOCHS, BATCH, TRAINING_IMAGES = 8, 64, 1408


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * 4 * 4, 10),
    )


def accuracy_after_training(images: torch.Tensor, labels: torch.Tensor, backend: str | None) -> float:
    torch.manual_seed(0)
    model = make_model()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)

    def compiled(function: Any) -> Any:
        return torch.compile(function, backend=backend) if backend else function

    loss_of = compiled(lambda x, y: nn.functional.cross_entropy(model(x), y))
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            optimiser.zero_grad()
            loss_of(images[batch], labels[batch]).backward()
            optimiser.step()
    with torch.no_grad():
        guesses = compiled(model.eval())(images[TRAINING_IMAGES:]).argmax(1)
    return float((guesses == labels[TRAINING_IMAGES:]).float().mean())


def main() -> None:
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None], torch.tensor(digits.target)
    eager, ours = (accuracy_after_training(images, labels, backend) for backend in (None, "tegula"))
    print(
        f"Accuracy on {len(labels) - TRAINING_IMAGES} unseen digits: {ours:.1%} with Tegula, {eager:.1%} in eager mode"
    )
    if ours < eager - 0.01:
        sys.exit("Tegula's is more than a point lower")


if __name__ == "__main__":
    main()

"""One of two ranks of DistributedDataParallel: torch_rank.py FOLDER RANK"""

import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import tegula.torch


class Model(nn.Module):
    """Its middle layer fills a bucket of gradients, so that Dynamo cuts the graph there."""

    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(8, 600), nn.Linear(600, 600), nn.Linear(600, 2)

    def forward(self, x):
        return self.last(self.middle(self.first(x).tanh()).tanh())


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for x in batches:
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
    return list(model.parameters())


def main(folder, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", store=distributed.FileStore(str(folder / "store"), 2), rank=rank, world_size=2
    )
    model, (weights, batches) = Model(), torch.load(folder / "work.pt")
    model.load_state_dict(weights)
    parallel = nn.parallel.DistributedDataParallel(model)
    with tegula.torch.reports() as reports:
        torch.save(train(torch.compile(parallel, backend="tegula"), batches[:, rank]), folder / f"{rank}.pt")
    assert len(reports) > 2
    assert {(report.kind, report.share) for report in reports} == {("forward", 1), ("backward", 1)}
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

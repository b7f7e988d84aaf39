"""One of two ranks of DistributedDataParallel: torch_rank.py FOLDER RANK"""

import os
import sys
from pathlib import Path

import torch
from torch import distributed

import tegula.torch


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
    model, batches = torch.load(folder / "work.pt", weights_only=False)
    # Small buckets, so that Dynamo cuts the graph between them.
    parallel = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    with tegula.torch.reports() as reports:
        torch.save(train(torch.compile(parallel, backend="tegula"), batches[:, rank]), folder / f"{rank}.pt")
    assert len(reports) > 2
    assert {(report.kind, report.share) for report in reports} == {("forward", 1), ("backward", 1)}
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

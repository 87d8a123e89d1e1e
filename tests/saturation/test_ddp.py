import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from widthtune import SaturationTracker

from samples import tiny


def batches():
    data = torch.randn(2, 32, 3, 32, 32, generator=torch.Generator().manual_seed(1))
    data[0, :, 1:] = 0  # so that one rank alone would read differently
    return data


def read(model, data):
    with SaturationTracker(model, exact=True) as tracker:
        for batch in data:
            model(batch).sum().backward()
    return tracker.profile()


def network():
    torch.manual_seed(0)
    return tiny().eval()


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_ranks_merge_to_the_plain_models_profile(tmp_path):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(n), tmp_path], env=environment)
        for n in (0, 1)
    ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    profiles = [pickle.loads((tmp_path / f"rank{n}").read_bytes()) for n in (0, 1)]
    assert (
        profiles[0] == profiles[1] == read(network(), batches()) != read(network(), batches()[:1])
    )


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    profile = read(DistributedDataParallel(network()), [batches()[rank]])
    (folder / f"rank{rank}").write_bytes(pickle.dumps(profile))
    distributed.destroy_process_group()

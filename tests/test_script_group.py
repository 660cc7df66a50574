"""`together` inside a script's own process group. Real processes on loopback."""

from samples import write
from test_ranks import torchrun

# Like one of NCCL's, this group has no backend for tensors on the CPU.
SCRIPT = """
import torch
import boildown
from boildown.core.world import World
torch.distributed.init_process_group("cuda:gloo")
for _ in range(2):
    with boildown.together():
        world, total = World.current(), torch.ones(1)
        world.add_up(total)
        assert (total.item(), world.gather(world.rank), world.lead(lambda: world.rank)) == (2, [0, 1], 0)
assert torch.distributed.is_initialized()
torch.distributed.destroy_process_group()
"""


def test_ranks_agree_inside_a_group_that_is_only_for_gpus():
    write("script.py", SCRIPT)
    done = torchrun(2, "script.py")
    assert done.returncode == 0, done.stderr

"""An all-reduce across a gang, with nothing but what Muster puts in the environment.

muster run --gang --count 2 --spread node -- torchrun examples/all_reduce.py
"""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(f"rank {dist.get_rank()} on {os.environ['MUSTER_NODE']}: the sum is {total.item()}")
dist.destroy_process_group()

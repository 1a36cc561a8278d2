"""Training that resumes from its checkpoint, under torchrun, Lightning or Accelerate.

muster run --gang --count 2 --apart-from self --requeue -- torchrun examples/train.py
muster run --gang --count 2 --apart-from self --requeue -- python examples/train.py lightning
muster run --gang --count 2 --apart-from self --requeue -- torchrun examples/train.py accelerate

The checkpoint must be on a shared file system. STEP_SECONDS slows the second half of a first run.
"""

import os
import sys
import time

import torch
import torch.distributed as dist

STEPS, CHECKPOINT = 20, "checkpoint.pt"


def join(framework: str) -> None:
    if framework == "lightning":
        from lightning.fabric import Fabric

        nodes = int(os.environ["WORLD_SIZE"])
        Fabric(accelerator="cpu", strategy="ddp", devices=1, num_nodes=nodes).launch()
    elif framework == "accelerate":
        from accelerate import Accelerator

        Accelerator(cpu=True)
    else:
        dist.init_process_group("gloo")


def save(model: torch.nn.Module, step: int) -> None:
    """Under a name of its own, and then renamed: a copy on a cut-off node may still be running."""
    draft = f"{CHECKPOINT}.{os.environ['MUSTER_ATTEMPT_ID']}"
    torch.save({"model": model.state_dict(), "step": step}, draft)
    os.replace(draft, CHECKPOINT)


join(sys.argv[1] if sys.argv[1:] else "torch")
model, first = torch.nn.Linear(1, 1), 0
if os.path.exists(CHECKPOINT):
    saved = torch.load(CHECKPOINT)
    model.load_state_dict(saved["model"])
    first = saved["step"]
print(f"rank {dist.get_rank()} of {dist.get_world_size()} begins at step {first}")
shared = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(shared.parameters(), lr=0.1)
for step in range(first, STEPS):
    x = torch.randn(16, 1)
    optimizer.zero_grad()
    (shared(x) - 3 * x).square().mean().backward()
    optimizer.step()
    if dist.get_rank() == 0:
        save(model, step + 1)
    time.sleep(
        float(os.environ.get("STEP_SECONDS", "0")) if first == 0 and step >= STEPS // 2 else 0
    )
print(f"rank {dist.get_rank()} has learnt {model.weight.item():.0f}")
dist.destroy_process_group()

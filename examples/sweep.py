"""A parameter sweep: a task for each learning rate, and the best of their results.

muster up && python examples/sweep.py
"""

import sys

import muster

TRAIN = """
import sys
rate, weight = float(sys.argv[1]), 0.0
for _ in range(20):
    weight -= rate * 2 * (weight - 3)
print((weight - 3) ** 2)
"""

client = muster.Client()
jobs = {
    rate: client.submit({"command": [sys.executable, "-c", TRAIN, rate], "resources": {"cpu": 0.5}})
    for rate in (0.001, 0.01, 0.1, 0.3, 0.9, 1.1)
}
losses = {}
for rate, job in jobs.items():
    finished = client.wait(job)
    if finished.state != "succeeded":
        sys.exit(f"{finished.name} {finished.state}: {finished.message}")
    output = b"".join(piece.data for piece in client.logs(job) if isinstance(piece, muster.Output))
    losses[rate] = float(output)
    print(f"rate {rate}: loss {losses[rate]:.3g}")
print(f"the best rate is {min(losses, key=losses.__getitem__)}")

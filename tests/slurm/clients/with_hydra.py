"""Run by test_clients.py, in a Python that has Hydra and its submitit launcher."""

import os
from pathlib import Path

import hydra


@hydra.main(version_base=None)
def main(config):
    Path(f"rate-{config.rate}").write_text(os.environ["SLURM_ARRAY_TASK_ID"])


if __name__ == "__main__":
    main()

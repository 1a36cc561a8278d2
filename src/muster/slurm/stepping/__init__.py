"""`srun`'s steps: which allocation one runs in, where its tasks go, and what they are told."""

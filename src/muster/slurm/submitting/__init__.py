"""From the options of `sbatch`, `srun` and `salloc` to a Muster job."""

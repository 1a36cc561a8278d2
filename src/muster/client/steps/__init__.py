"""The launcher of a step. `launcher.run_step` is the way in, and `muster.steps` has the model."""

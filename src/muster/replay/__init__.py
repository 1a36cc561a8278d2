"""`muster replay`: runs a log of real jobs through the control core, on a simulated clock."""

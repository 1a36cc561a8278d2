"""What each job should have running: commands, the converger, attempts and the kinds of job."""

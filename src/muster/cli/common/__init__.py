"""What the commands share: options, output, the terminal and waiting."""

"""What a launch starts from: its inputs, variables, parameters and limits."""

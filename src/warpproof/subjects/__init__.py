"""What can be checked: launches, functions and model files."""

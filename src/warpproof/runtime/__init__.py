"""What a check runs on: its budget, files and streams, forks, workers and clusters."""

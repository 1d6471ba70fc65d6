"""From the user's kernels and host code to `ir` programs and their launches."""

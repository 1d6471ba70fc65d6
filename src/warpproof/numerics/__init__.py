"""What rounding does to a computation: searches for inputs that break it, and proves bounds."""

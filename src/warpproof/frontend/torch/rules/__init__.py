"""What each of PyTorch's operators computes."""

"""What any layer may need from the process, and that knows nothing of tensors."""

"""What stands in for arrays and numbers while a function is traced."""

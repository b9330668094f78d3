"""A function's code, compiled again from its source with calls in place of its control flow."""

"""Equality saturation: encoding in egglog, saturation, cost, extraction, explanation."""

"""Rewrite rules, and the language that they are written in."""

"""A program as a folder of C, which builds and runs with no Python.

interface.py   what the C function takes, gives and checks
numbers.py     the same for a NumPy function, whose calling convention has to become terms
folder.py      the files, from the templates beside it
"""

"""Python's loops and branches, traced as `While` and `If` terms.

syntax/        the user's function again, with its blocks as functions that `hooks` is given
hooks.py       what that code calls in place of `if`, `for`, `while`, `and` and `return`
jumps.py       how a block ends, which may be known only when the program runs
branches.py    both sides of a traced condition, and their join
loops.py       a loop's steps: run by Python, peeled, or rolled
rolling.py     a loop as one step, traced again until all that it changes is carried
sequences.py   `range`, arrays, `zip` and the like, as a count and an item for each index
state.py       the variables and containers that a block can change, saved and restored
forms.py       a Python value as terms, and the form that two values have in common
views.py       the form of a variable that views different parts of one array
twins.py       which variables may hold one array
flow.py        what the blocks of one trace share, and those that are open
conditions.py  the truth of a traced value, and what it says of sizes
failures.py    a `raise` in a traced branch, as a check
handlers.py    the function's own `except` and `with`
weighing.py    whether a loop that can be rolled is better unrolled
watching.py    the warning that a long one is
"""

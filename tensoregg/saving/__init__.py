"""The file format of saved programs, which docs/saving.md specifies.

    container.py     the file: a checked header, a JSON document and the tensors' bytes
    fields.py        JSON values whose types are checked as they are read
    terms.py         the tables of tensors and of terms
    archive.py       the options and the programs, which every kind of source has
    models.py        a model's signature, and its nodes for shapes yet to come
    steps.py         the small language in which a function's calling convention is stored
    translation.py   a trace's script, in that language
    functions.py     a function's parameters and variants

Every name in a file is spelled out in these modules and never derived from a class or a field, so
that renaming those cannot change the format.
"""

from tensoregg.saving.container import is_saved_program

__all__ = ["is_saved_program"]

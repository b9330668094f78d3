"""The file that holds terms and tensors, for saved programs and for the cache.

Every name in a file is spelled out and never derived from a class or a field, so that renaming
those cannot change the format.
"""

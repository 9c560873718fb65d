"""The mapping between the classes of a fit and the document of format 2.

Every key is a string literal that docs/saved-format.md specifies. Renaming a class or a field
changes no key.
"""

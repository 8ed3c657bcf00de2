"""From a weights file to `@module` classes that load it.

`parts` reads the file's names as a tree, in which `layers` finds the built-in layers and
`renames` replaces what Python cannot spell. `classes` gives blocks that are alike one class,
`constructors` turns what differs between them into arguments, and `source` writes the text.
"""

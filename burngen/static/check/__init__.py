"""The mistakes in module classes that the source alone shows.

Most would raise or warn when the code runs. Whatever is in doubt is not reported.

`statements` lists what a file's statements do, `inference` tells which values are modules,
and `declarations`, `constructors` and `uses` hold the rules.
"""

"""Tells PyInstaller to bundle what it cannot find: data files, and modules imported by name."""

import pkgutil

from burngen.backend import kernels
from burngen.derive.resources import folder

datas = [
    (str(folder("templates")), "burngen/_templates"),
    (str(folder("generated") / "nn"), "burngen/_generated/nn"),
]
hiddenimports = [
    "burngen.xp._numpy",
    *(each.name for each in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")),
]

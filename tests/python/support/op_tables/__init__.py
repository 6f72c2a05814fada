"""At least one case for every op: the `CASES` of each module here, a family of ops apiece."""

import importlib
import pkgutil

CASES = [
    row
    for module in pkgutil.iter_modules(__path__)
    for row in importlib.import_module(f"{__name__}.{module.name}").CASES
]

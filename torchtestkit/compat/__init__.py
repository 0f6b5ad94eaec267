"""Offers the names of `torch.testing._internal`, under the same paths, on the kit's engine.

Each public module defines its names, or imports them as `name as name`: that is where `migrate`
reads what it may move. The private modules hold the translation:

    _axes, _rules      decorators, as marks
    _translation       the id and the arguments that each variant had before
    _instantiate       the two calls that made tests out of a class
    _case, _equality   the base class, and its lenient assertEqual
    _spawning          classes whose fixtures run in the parent, and whose bodies run in ranks
    _threads           classes whose ranks are threads
    _entries           the entries of torch's databases, as an axis
    _rebasing          torch's other base classes, with their helper methods, on the kit's engine
"""

import importlib

from .._ranks.parent import head_start
from ._missing import explain_missing, explain_missing_modules

head_start.for_the_importer()
__getattr__ = explain_missing(
    __name__, rebased=lambda: importlib.import_module(f"{__name__}._rebasing").rebased
)
explain_missing_modules(__path__)

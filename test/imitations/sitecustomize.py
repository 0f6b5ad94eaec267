"""Makes each Python of a run imitate what `IMITATE` names. See `imitating` in `support.py`."""

import importlib
import importlib.util
import os
import sys


def after_import(name, change):
    """Calls `change(module)` as soon as the module `name` has been imported."""

    class Finder:
        def find_spec(self, wanted, *ignored):
            if wanted != name or self.is_searching:
                return None
            self.is_searching = True
            try:
                spec = importlib.util.find_spec(name)
            finally:
                self.is_searching = False
            execute = spec.loader.exec_module

            def execute_and_change(module):
                execute(module)
                change(module)

            spec.loader.exec_module = execute_and_change
            return spec

        is_searching = False

    sys.meta_path.insert(0, Finder())


for imitation in os.environ.get("IMITATE", "").split():
    importlib.import_module(imitation).install(after_import)

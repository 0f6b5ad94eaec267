"""Adds a `.pth` file to wheels and editable installs. The metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# Python runs this line as it starts, so that the simulator is there under plain `unittest` too.
# Such files are read in the order of their names, so an editable install's own comes before this.
LINE = 'import os; os.environ.get("TORCHTESTKIT_SIMULATE") and __import__("torchtestkit")\n'


class BuildWithPth(build_py):
    def run(self):
        super().run()
        # An editable wheel ignores what is built, and is packed from where it would install.
        install = self.get_finalized_command("install")
        folder = install.install_lib if self.editable_mode else self.build_lib
        Path(folder, "torchtestkit.pth").write_text(LINE)


setup(cmdclass={"build_py": BuildWithPth})

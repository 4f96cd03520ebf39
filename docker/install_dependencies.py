"""Installs the dependencies in the setup.cfg beside this file, with the extras named as arguments.

pip cannot do this without the package's source, which would tie the image's largest layer to every edit.
"""

import configparser
import os
import subprocess
import sys
from pathlib import Path

here = Path(__file__).parent
setup = configparser.ConfigParser()
setup.read(here / "setup.cfg")
lists = [setup["options"]["install_requires"], *(setup["options.extras_require"][x] for x in sys.argv[1:])]
requirements = [line for each in lists for line in each.splitlines() if line]
# Compiled now, because the server's user cannot write bytecode, and each start would pay for it.
options = ["--no-cache-dir", "--compile", f"--constraint={here / 'constraints.txt'}"]
os.environ["SOURCE_DATE_EPOCH"] = "315532800"  # Bytecode is then checked by hash, as for the package itself.
sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", *options, *requirements]))

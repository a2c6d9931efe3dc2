"""Redraws the tutorials' pictures by running their code: ``python docs/make_pictures.py [PAGE ...]``.

A tutorial saves ``NAME.png`` in the working folder and shows it as ``images/NAME.png``. The pictures are kept in git,
so that a Git host shows them and the site builds without running anything. Install the extras that the pages need.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.manual import TUTORIALS, pictures_of, run_page

for page in [Path(name).resolve() for name in sys.argv[1:]] or TUTORIALS:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_page(page, "ibm", "braket", "pennylane", "dask", "torch", "jax")
        for name in pictures_of(page):
            with Image.open(name) as picture:
                small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
            small.save(page.parent / "images" / name, optimize=True)

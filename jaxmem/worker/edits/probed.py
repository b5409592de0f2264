"""Which modules get probe points before any run has asked for them."""

import contextlib
import functools
import os
import re
from pathlib import Path

from .. import frames

_IMPORTS_JAX = re.compile(rb"^(import|from) jax\b", re.MULTILINE)


def is_the_jobs(path: str, module: str) -> bool:
    """Asked as it is imported."""
    if module.partition(".")[0] in (*frames.LIBRARIES, "jaxmem"):  # a framework may be a checkout
        return False
    return module == "__main__" or _is_the_users(path, module) or _is_launched(path)


def _is_the_users(path: str, module: str) -> bool:
    """`pip install --target` puts packages anywhere."""
    up = module.count(".") + 1 + (os.path.basename(path) == "__init__.py")
    return frames.is_the_users(path) and not _holds_packages(path.rsplit(os.sep, up)[0])


@functools.cache
def _holds_packages(folder: str) -> bool:
    return os.path.isdir(folder) and any(it.endswith(".dist-info") for it in os.listdir(folder))


def _is_launched(path: str) -> bool:
    """By a script with no JAX of its own, as pip writes for a command. Finding it later costs a pass."""
    importer = frames.caller()
    if not importer or importer.f_globals.get("__name__") != "__main__":
        return False
    is_a_package = os.path.basename(path) == "__init__.py"
    return not (is_a_package or _imports_jax(importer.f_code.co_filename)) and _imports_jax(path)


def _imports_jax(path: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(_IMPORTS_JAX.search(Path(path).read_bytes()))
    return False

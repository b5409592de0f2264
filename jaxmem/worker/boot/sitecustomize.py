"""Found first on PYTHONPATH, so that every Python that a watched command starts gets the hook."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _hook() -> None:
    # The job may live in another environment, so take this one package, and not its neighbours.
    package = os.path.dirname(os.path.dirname(_HERE))
    spec = importlib.util.spec_from_file_location("jaxmem", os.path.join(package, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules["jaxmem"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    importlib.import_module("jaxmem.worker.hook").install()


def _run_the_jobs_own() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    try:
        # An older Python cannot run a JAX that the hook knows; it is still watched from outside.
        if sys.version_info[:2] >= (3, 10):  # noqa: UP036
            _hook()
    finally:
        _run_the_jobs_own()

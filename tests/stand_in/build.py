"""Build the stand-in driver for this Python's CUDA plugin: `python build.py FOLDER [COMMAND...]`.

With a command, it is then run on the stand-in. `cards.h` lists the variables that shape it.
"""

import mmap
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Each starts with plain text, which makes the search of a large library quick.
_CALLS = [
    re.compile(start + rb"[A-Z]\w+(?=\0)")
    for start in (rb"cu(?:da|blas|dnn|solver)?", rb"__cuda", rb"nvml")
]
_NOT_SUPPORTED = 3


def plugin_files():
    patterns = ("jax_plugins/xla_cuda*/*.so", "jax_cuda*_plugin/_solver*.so")
    return [file for entry in sys.path for glob in patterns for file in Path(entry).glob(glob)]


def _major():
    return int(re.search(r"cuda(\d+)", plugin_files()[0].parent.name)[1])


def _libraries():
    major = _major()
    versioned = {"cuda": 1, "cudart": major, "cublas": major, "cublasLt": major, "cudnn": 9}
    return [f"lib{name}.so.{n}" for name, n in {**versioned, "cusolver": major - 1}.items()]


def _compile(target, *words):
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{target.name}", "-o", target, *words]
    subprocess.run(command, check=True)


def _stubs(path, names, result):
    """Weak, so that the real definitions win."""
    lines = (
        f"__attribute__((weak)) int {name}() {{ return {result}; }}\n" for name in sorted(names)
    )
    path.write_text("".join(lines))
    return path


def build_nvml(folder, *words):
    """It needs no plugin."""
    _compile(folder / "libnvidia-ml.so.1", HERE / "nvml.c", *words)


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    names = set()
    for path in plugin_files():
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            names.update(name.decode() for call in _CALLS for name in call.findall(data))
    nvml = {name for name in names if name.startswith("nvml")}
    build_nvml(folder, _stubs(folder / "nvml_stubs.c", nvml, _NOT_SUPPORTED))
    objects = []
    for source in (HERE / "cuda.c", _stubs(folder / "cuda_stubs.c", names - nvml, 0)):
        objects.append(folder / f"{source.stem}.o")
        flags = ["-c", "-fPIC", f"-DCUDA_MAJOR={_major()}"]
        subprocess.run(["cc", *flags, source, "-o", objects[-1]], check=True)
    for library in _libraries():
        _compile(folder / library, *objects)


def environ(folder):
    """The variables that put a process on the stand-in that was built in `folder`."""
    path = [str(HERE / "site"), os.environ.get("PYTHONPATH")]
    return {
        "LD_LIBRARY_PATH": str(folder),
        "LD_PRELOAD": " ".join(_libraries()),  # before the real ones, which JAX loads by path
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "JAX_PLATFORMS": "",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        "STAND_IN_MACHINE": str(os.getpid()),
        "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer=",
    }


if __name__ == "__main__":
    built, command = Path(sys.argv[1]).resolve(), sys.argv[2:]
    if not command or not (built / "libcuda.so.1").exists():
        build(built)
    if command:
        os.execvpe(command[0], command, {**os.environ, **environ(built)})

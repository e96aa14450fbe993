"""The place that a Python frame names, and whether it is in the user's own code."""

import re
import sys
from collections.abc import Container, Iterable
from functools import lru_cache
from typing import NamedTuple

from profkit.model.arrays import CACHE_SIZE, Interner

_LONGEST = 4096
_WITHOUT_FOLDER = re.compile(r"(?P<file>.+\.py):(?P<line>\d{1,9}) (?P<function>.*)")  # XLA
_SPELLINGS = (
    re.compile(r"(?P<file>.+)\((?P<line>\d{1,9})\): (?P<function>.*)"),  # PyTorch
    _WITHOUT_FOLDER,
    re.compile(r'\s*File "(?P<file>.+)", line (?P<line>\d{1,9}), in (?P<function>.*)'),  # Paddle
    re.compile(r"(?P<function>\S+) \((?P<file>.+):(?P<line>\d{1,9})\)"),  # viztracer
)
_INSTALLED = re.compile(
    r"(?:^|/)(?:(?:site|dist)-packages|lib(?:64)?/python\d[\d.]*t?|torchinductor_[^/]*"
    r"|torch_compile_cache|profkit/agent)/|/Python\d+/Lib/|^<(?!ipython-input)"
)
# PyTorch cuts the folder of installed packages off a path, which leaves only the name to go by.
_FRAMEWORKS = "torch paddle jax jaxlib tensorflow transformers vllm sglang deepspeed triton"
_PACKAGES = (
    f"{_FRAMEWORKS} PIL absl accelerate albumentations apex bitsandbytes click cv2 datasets "
    "diffusers einops equinox fairscale flash_attn flashinfer flax fsspec functorch haiku "
    "huggingface_hub hydra IPython ipykernel keras lightning lightning_fabric lightning_utilities "
    "loguru matplotlib megatron ml_dtypes mlflow numba numpy omegaconf onnx onnxruntime optax "
    "packaging pandas peft profkit psutil pyarrow pydantic pytorch_lightning ray requests rich "
    "safetensors scipy sklearn sympy tensorboard timm tokenizers torch_geometric torch_npu "
    "torchao torchaudio torchmetrics torchrec torchvision tornado tqdm traitlets "
    "transformer_engine trl typing_extensions urllib3 wandb wrapt xformers yaml zmq"
)
_LIBRARIES = frozenset(_PACKAGES.split()) | sys.stdlib_module_names
# XLA records no folder at all. These are the files through which programs enter JAX and NumPy.
_WAYS_IN = (
    "__init__ _methods api api_util array array_creation array_methods config core dispatch "
    "fromnumeric lax lax_numpy numeric pjit profiler pxla reductions sharding_impls "
    "source_info_util stages traceback_util tree tree_util ufunc_api util xla_bridge"
)
_CHECKOUT = re.compile(rf"/(?:{_FRAMEWORKS.replace(' ', '|')})/(?:[^/]+/)+[^/]+$")


class Line(NamedTuple):
    file: str
    number: int
    function: str


class KnownLines:
    """Numbers lines in order of first sight."""

    def __init__(self, joins_paths: bool, noted_files: Container[str]) -> None:
        self._noted_files = noted_files
        self._joins_paths, self._ending_in = joins_paths, dict[str, str]()
        self.lines: list[Line] = []
        self._numbers = Interner[tuple[str, int]]()

    def number(self, line: Line | None) -> int:
        """A comprehension or a lambda is a function of its own, on a line of another."""
        if line is None:
            return -1
        if self._joins_paths:
            line = line._replace(file=self._one_name(line.file))
        number = self._numbers[line.file, line.number]
        if number == len(self.lines):
            self.lines.append(line)
        elif line.function.isidentifier() and not self.lines[number].function.isidentifier():
            self.lines[number] = line
        return number

    def _one_name(self, file: str) -> str:
        """XLA's programs name a file by its path, and its frames by the end of that."""
        if file.startswith(("/", "~")) and file not in self._ending_in:
            parts = file.split("/")
            ends = ["/".join(parts[first:]) for first in range(len(parts))]
            file = next((end for end in ends if end in self._noted_files), file)
            for end in ends:
                self._ending_in.setdefault(end, file)
        return self._ending_in.get(file, file)


@lru_cache(CACHE_SIZE)
def parsed(frame: str) -> Line | None:
    """None for a frame without a file, such as that of a built-in function."""
    for spelling in _SPELLINGS:
        if len(frame) < _LONGEST and (found := spelling.fullmatch(frame)):
            return Line(found["file"].replace("\\", "/"), int(found["line"]), found["function"])
    return None


@lru_cache(CACHE_SIZE)
def is_own(file: str) -> bool:
    """Whether a source file is the user's, and not Python's, a library's or a compiler's."""
    file = file.replace("\\", "/")
    if not file.endswith((".py", ".ipynb", ">")) or _INSTALLED.search(file):
        return False
    if file.startswith(("/", "~")) or file[1:2] == ":":
        return not _CHECKOUT.search(file)
    return file.partition("/")[0].removesuffix(".py") not in _LIBRARIES


def enters_library(frame: str) -> bool:
    """For a frame without a folder. Nothing inside such a call can be told to be the user's."""
    found = _WITHOUT_FOLDER.fullmatch(frame) if len(frame) < _LONGEST else None
    file = found["file"] if found and "/" not in found["file"] else ""
    return bool(file) and (not is_own(file) or file.removesuffix(".py") in _WAYS_IN.split())


def innermost_own(stack: Iterable[object]) -> Line | None:
    """Of frames that are listed from the outermost in."""
    lines = filter(None, (parsed(str(frame)) for frame in stack))
    return next((line for line in reversed(list(lines)) if is_own(line.file)), None)


def labels(lines: Iterable[Line]) -> list[str]:
    """`train.py:21` for each, with as many folders as it takes to tell the files apart."""
    lines = list(lines)
    short = {line.file: line.file.rpartition("/")[2] for line in lines}
    sharing: dict[str, list[str]] = {}
    for file, name in short.items():
        sharing.setdefault(name, []).append(file)
    for files in sharing.values():
        parts = 1
        while len({short[file] for file in files}) < len(files):
            parts += 1
            short |= {file: "/".join(file.split("/")[-parts:]) for file in files}
    return [f"{short[line.file]}:{line.number}" for line in lines]

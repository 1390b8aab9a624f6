"""One function per TFLite operator. Floats go through ONNX's; integers follow LiteRT's reference kernels."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

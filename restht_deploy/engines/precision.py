"""A bundle's graphs at a lower precision, made once and cached."""

from pathlib import Path
from typing import Literal

from restht_deploy.bundle import Bundle
from restht_deploy.files import cached, digest

Precision = Literal["fp32", "fp16", "int8"]

CONVERSION_VERSION = 2  # raise it when a conversion changes, to retire what is cached


def graph_file(bundle: Bundle, graph: str, precision: Precision) -> Path:
    if precision == "fp32":
        return bundle.graph_file(graph)

    def convert(path: Path) -> None:
        import onnx

        from restht_deploy.engines.fp16 import to_fp16
        from restht_deploy.engines.int8 import to_int8
        from restht_deploy.progress import bar

        with bar(f"Converting {graph} to {precision}", None):
            model = onnx.load(bundle.graph_file(graph), load_external_data=False)
            converted = to_int8(model) if precision == "int8" else to_fp16(model)
            onnx.save(converted, path, "protobuf")

    key = digest(bundle.manifest.graphs[graph].sha256, CONVERSION_VERSION)
    return cached(f"graphs/{graph}-{precision}-{key}.onnx", convert)

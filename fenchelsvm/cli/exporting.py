"""`fenchelsvm export`."""

from pathlib import Path

from fenchelsvm.cli.console import show
from fenchelsvm.cli.files import check_output
from fenchelsvm.io.model_file import load


def export(model: Path, output: Path, dtype: str, as_json: bool) -> None:
    check_output(output, model)
    try:
        from fenchelsvm.onnx.model import export as write
    except ImportError as error:
        raise ValueError(str(error)) from None
    graph = write(load(model), output, dtype).graph
    inputs, outputs = ([x.name for x in side] for side in (graph.input, graph.output))
    text = (
        f"Wrote {output}.\nInputs: {', '.join(inputs)}\nOutputs: {', '.join(outputs)}"
    )
    show(text, {"output": output, "inputs": inputs, "outputs": outputs}, as_json)

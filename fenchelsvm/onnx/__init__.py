"""Export to ONNX. Importing this package registers the estimators with skl2onnx."""

try:
    from fenchelsvm.onnx import estimators
except ModuleNotFoundError as error:
    raise ImportError(
        f"ONNX export needs the extra [onnx] of fenchelsvm ({error}); install it with: "
        "pip install onnx skl2onnx onnxruntime"
    ) from None

estimators.register()

"""Exports ResNet-18 and MobileNetV2 from PyTorch to ONNX and to ncnn, in the directory given as the argument."""

import os
import subprocess
import sys

import pnnx
import timm
import torch

IMAGE_SHAPE = (1, 3, 224, 224)


def create_random_mobilenet() -> torch.nn.Module:
    """The weights are random. Batch-norm statistics come from random images, so that the signal reaches the logits."""
    model = timm.create_model("mobilenetv2_100")
    torch.optim.swa_utils.update_bn([torch.randn(4, *IMAGE_SHAPE[1:])], model)
    return model


def export_model(name: str, model: torch.nn.Module) -> None:
    image = torch.randn(IMAGE_SHAPE)
    torch.onnx.export(model.eval(), (image,), f"{name}.onnx", dynamo=False, input_names=["image"],
                      dynamic_axes={"image": {0: "batch"}})  # fmt: skip
    subprocess.run(
        [pnnx.EXEC_PATH, f"{name}.onnx", f"inputshape={list(IMAGE_SHAPE)}".replace(" ", ""), "fp16=0"], check=True
    )


if __name__ == "__main__":
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    torch.manual_seed(1)
    export_model("resnet18", timm.create_model("resnet18.a1_in1k", pretrained=True))
    export_model("mobilenetv2", create_random_mobilenet())

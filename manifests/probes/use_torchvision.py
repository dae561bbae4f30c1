"""The argument is the device to compute on."""

import sys

import torch
from agreement import compare
from torchvision import io, ops

DEVICE = sys.argv[1]


def jpeg():
    image = torch.linspace(0, 255, 64).expand(3, 64, 64).to(torch.uint8).contiguous()
    return io.decode_jpeg(io.encode_jpeg(image, 100), device=DEVICE).cpu().float(), image.float()


def suppression():
    boxes = torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30]], device=DEVICE)
    kept = ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7], device=DEVICE), 0.5)
    return kept.cpu(), torch.tensor([0, 2])


compare({"a decoded JPEG": jpeg, "box suppression": suppression}, "what is expected", 0.02)

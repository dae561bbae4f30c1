"""The argument is the device to run a small encoder on."""

import sys
from pathlib import Path

import ctranslate2
import numpy as np
from agreement import compare
from ctranslate2 import specs

WIDTH = 8
generator = np.random.default_rng(0)


def fill(layer, rows, columns):
    layer.weight = generator.standard_normal((rows, columns)).astype(np.float32)


def save_model(folder):
    encoder = specs.TransformerEncoderSpec(num_layers=1, num_heads=1)
    (layer,) = encoder.layer
    fill(encoder.embeddings[0], 4, WIDTH)
    fill(layer.self_attention.linear[0], 3 * WIDTH, WIDTH)
    for linear in (layer.self_attention.linear[1], layer.ffn.linear_0, layer.ffn.linear_1):
        fill(linear, WIDTH, WIDTH)
    for norm in (encoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        norm.gamma, norm.beta = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)
    model = specs.TransformerEncoderModelSpec(encoder)
    model.register_vocabulary(["<unk>", "<s>", "</s>", "word"])
    model.validate()
    model.optimize()
    Path(folder).mkdir()
    model.save(folder)


def encode(device):
    state = ctranslate2.Encoder("model", device).forward_batch([[1, 3, 2]]).last_hidden_state
    return np.array(state if device == "cpu" else state.to_device(ctranslate2.Device.cpu))


save_model("model")
if sys.argv[1] == "cpu":
    encode("cpu")
else:
    compare({"an encoder": lambda: (encode(sys.argv[1]), encode("cpu"))}, "the CPU", 0.01)

"""A 2-D depthwise convolution has 1-D forms, and the optimizer takes one only where it pays."""

import numpy as np

import tensoregg
from tensoregg import nn

rng = np.random.default_rng(0)
image = rng.random((1, 64, 64, 32), np.float32)

bell = np.float32([1, 6, 15, 20, 15, 6, 1]) / 64
GAUSSIAN = np.outer(bell, bell)[:, :, None, None].repeat(32, axis=3)
LEARNED = rng.random((3, 3, 1, 32), np.float32)


def blur(image):
    return nn.conv(image, GAUSSIAN, groups=32, channels_last=True)


def filtered(image):
    return nn.conv(image, LEARNED, groups=32, channels_last=True)


# A Gaussian is a column times a row, so two passes of 7 taps do the work of 49.
program = tensoregg.compile(blur, image)
print(program.explain())
patches = np.lib.stride_tricks.sliding_window_view(image, (7, 7), (1, 2))
np.testing.assert_allclose(program(image), patches @ bell @ bell, rtol=1e-5)

# Any kernel is a sum of its rows. Ask what became of each decomposition for a kernel of full rank.
optimized = tensoregg.optimize(filtered, image)
print(optimized.explain(rule="separate_conv"))
print(optimized.explain(rule="depthwise_conv_to_rows"))

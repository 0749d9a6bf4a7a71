from itertools import product

import torch

from tests.support import in_a_fresh_process
from yolosdk.backend import get_backend
from yolosdk.spec import Convolution, Graph, Output
from yolosdk_conformance.networks import random_weights


def check_strided_pointwise_convolutions():
    # With more threads, the same fault hangs.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for channels, stride, size in product((2, 5, 7, 12, 32), ((2, 2), (3, 2)), ((48, 64), (17, 9))):
        graph = Graph(input_shape=(channels, *size), layers=(Convolution(filters=6, stride=stride), Output()))
        module = get_backend("torch", device="cpu").build_network(graph, random_weights(graph)).native
        inputs = [
            torch.randn(2, channels, *size, requires_grad=True),
            *map(module.get_parameter, ("0.weight", "0.bias")),
        ]
        [found] = module(inputs[0])
        # oneDNN has no part in float64.
        expected = torch.nn.functional.conv2d(*(x.double() for x in inputs), stride).float()
        upstream = torch.randn_like(found)
        torch.testing.assert_close(found, expected)
        gradients = [torch.autograd.grad(output, inputs, upstream) for output in (found, expected)]
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_a_strided_pointwise_convolution_of_few_channels_has_the_right_gradient():
    # oneDNN's own corrupts the heap, which would take later tests down with it.
    in_a_fresh_process(check_strided_pointwise_convolutions)

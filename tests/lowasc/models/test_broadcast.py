import pytest
import torch

from lowasc.models import build_classifier, model_named
from lowasc.models.broadcast import ResidualNorm


@pytest.mark.parametrize(
    ("name", "published"), [("bcresnet:width=10", 8100), ("bcresnet:width=80", 315_000), ("tfsepnet", 53_400)]
)
def test_sizes_are_the_papers(name, published):
    network = build_classifier(model_named(name), (1, 256, 64), 10)
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(published, rel=0.025)


def test_residual_norm_keeps_a_tenth_of_a_devices_response():
    maps, response = torch.randn(2, 3, 8, 20), torch.randn(8, 1)
    torch.testing.assert_close(ResidualNorm()(maps + response), ResidualNorm()(maps) + 0.1 * response)


def test_sub_spectral_norm_is_the_same_in_training_and_after():
    network, features = (
        build_classifier(model_named("bcresnet:width=4,dropout=0"), (1, 32, 40), 3),
        torch.randn(64, 1, 32, 40),
    )
    for layer in network.modules():
        layer.momentum = 1.0
    with torch.no_grad():
        torch.testing.assert_close(network.train()(features), network.eval()(features), atol=0.02, rtol=0)

import pytest
import torch

from networks.funit import Generator, Upsampler


def test_encode_class_averages_the_codes_of_the_references():
    generator = Generator(4, 2, 1, 8, 8)
    references = torch.randn(2, 3, 3, 16, 16)
    codes = [generator.class_encoder(images) for images in references.unbind(1)]
    torch.testing.assert_close(generator.encode_class(references), sum(codes) / 3)


@pytest.mark.parametrize("size", [(2, 2), (5, 8)])
def test_upsampler_gives_the_same_output_with_and_without_folding(size):
    upsampler = Upsampler(3, 2).double()
    x = torch.randn(2, 3, *size, dtype=torch.float64)
    torch.testing.assert_close(upsampler.upsample_folded(x), upsampler.upsample_direct(x))

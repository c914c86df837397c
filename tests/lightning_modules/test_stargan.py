import torch

from lightning_modules import FewShotStarGAN


def test_class_code_is_a_softmax_over_the_similarities_to_the_prototypes():
    model = FewShotStarGAN(["red", "green"], image_size=16, width=2, discriminator_width=2, discriminator_depth=2)
    model.vgg = torch.nn.Identity()
    model.prototypes = torch.tensor([[2.0, 0, 0], [0, 1, 0]])
    references = torch.tensor([[[6.0, 0, 0], [0, 8, 0]]])[..., None, None].expand(-1, -1, -1, 16, 16)
    torch.testing.assert_close(model.class_code(references), torch.tensor([[0.6, 0.8]]).softmax(1))

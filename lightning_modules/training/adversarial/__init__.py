"""The configurable part of GAN training: the loss, the gradient penalty, augmentation and the feature discriminator."""

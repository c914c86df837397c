# For a few hundred images, after the config of any paper or baseline. See docs/how-to.md.
model:
  init_args:
    feature_discriminator: efficientnet_b0.ra_in1k
    discriminator_augmentation: fixed

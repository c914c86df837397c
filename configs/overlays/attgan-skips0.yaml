# AttGAN with 0 skip connections.
model:
  init_args:
    skips: 0

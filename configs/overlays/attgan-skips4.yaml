# AttGAN with 4 skip connections.
model:
  init_args:
    skips: 4

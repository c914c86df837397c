# AttGAN with 2 skip connections.
model:
  init_args:
    skips: 2

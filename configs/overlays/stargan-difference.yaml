# StarGAN, told the difference between target and source attributes.
model:
  init_args:
    conditioning: difference

# The 384 px recipe, for high-resolution aligned faces.
model:
  init_args:
    width: 48
    unit_width: 64
    discriminator_width: 48
    head_width: 512
data:
  init_args:
    image_size: 384
    crop: false

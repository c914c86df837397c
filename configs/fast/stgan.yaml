# BrushGAN, our model for STGAN's task, at the paper's size, for one GPU. See docs/variants.md.
# It is stgan-cpu.yaml made larger, at a constant rate, and these sizes are unmeasured.
seed_everything: 0
model:
  class_path: lightning_modules.BrushGAN
  init_args:
    width: 32
    depth: 5
    discriminator_width: 128
    discriminator_size: 160
    attribute_weight: 2
    edit_weight: 1
    locality_weight: 0.7
    ema_decay: 0.998
data:
  class_path: datamodules.CelebA
  init_args:
    root: data/celeba
    preferred_attributes: [Bald, Bangs, Black_Hair, Blond_Hair, Brown_Hair, Bushy_Eyebrows, Eyeglasses, Male,
                           Mouth_Slightly_Open, Mustache, No_Beard, Pale_Skin, Young]
    balanced: true
    flip: true
    batch_size: 32
    image_size: 128
trainer:
  devices: 1
  max_steps: 8000
  val_check_interval: 2000

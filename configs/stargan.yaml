# StarGAN as published (Choi et al., CVPR 2018), on STGAN's attributes. See docs/ablations.md.
seed_everything: 0
model:
  class_path: lightning_modules.StarGAN
  init_args:
    discriminator_updates: 5
    penalty_weight: 10
    label_weight: 1
    cycle_weight: 10
    learning_rate: 1.0e-4
    decay_step: 20000
data:
  class_path: datamodules.CelebA
  init_args:
    root: data/celeba
    preferred_attributes: [Bald, Bangs, Black_Hair, Blond_Hair, Brown_Hair, Bushy_Eyebrows, Eyeglasses, Male,
                           Mouth_Slightly_Open, Mustache, No_Beard, Pale_Skin, Young]
    crop: false
    flip: true
    batch_size: 16
    image_size: 128
trainer:
  devices: 1
  max_steps: 40000
  val_check_interval: 2000

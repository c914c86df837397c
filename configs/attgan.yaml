# AttGAN (He et al., IEEE TIP 2019), trained like STGAN. See docs/ablations.md.
seed_everything: 0
model:
  class_path: lightning_modules.AttGAN
  init_args:
    skips: 1
    discriminator_updates: 5
    penalty_weight: 10
    attribute_weight: 10
    reconstruction_weight: 100
    learning_rate: 2.0e-4
    decay_step: 94700
data:
  class_path: datamodules.CelebA
  init_args:
    root: data/celeba
    preferred_attributes: [Bald, Bangs, Black_Hair, Blond_Hair, Brown_Hair, Bushy_Eyebrows, Eyeglasses, Male,
                           Mouth_Slightly_Open, Mustache, No_Beard, Pale_Skin, Young]
    batch_size: 32
    image_size: 128
trainer:
  devices: 1
  max_steps: 189400
  val_check_interval: 2000

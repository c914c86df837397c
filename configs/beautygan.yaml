# BeautyGAN as released (Li et al., ACM MM 2018): 300 epochs of MT at 256 px. See docs/beautygan.md.
seed_everything: 0
model:
  class_path: lightning_modules.BeautyGAN
  init_args:
    cycle_weight: 5
    identity_weight: 2.5
    perceptual_weight: 0.025
    lips_weight: 1
    shadow_weight: 1
    skin_weight: 0.1
    learning_rate: 2.0e-4
data:
  class_path: datamodules.MakeupTransfer
  init_args:
    root: data/mt
    batch_size: 1
    image_size: 256
trainer:
  devices: 1
  max_steps: 693900  # 300 × the 2,313 made-up faces that MT has for training
  val_check_interval: 5000

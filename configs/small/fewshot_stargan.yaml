# A narrow StarGAN-Fair-K at 32 px. Unlike the other small configs, it downloads VGG16.
seed_everything: 0
model:
  class_path: lightning_modules.FewShotStarGAN
  init_args:
    width: 8
    blocks: 2
    discriminator_width: 8
    discriminator_depth: 3
    discriminator_updates: 1
    learning_rate: 1.0e-3
    ema_decay: 0.98
data:
  class_path: datamodules.AnimalFaces
  init_args:
    root: data/animal_faces
    batch_size: 8
    image_size: 32
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  max_steps: 4000
  val_check_interval: 1000
evaluation:
  samples: 280
  judge_steps: 600
  backbone: resnet18.a1_in1k
  backbone_size: 64

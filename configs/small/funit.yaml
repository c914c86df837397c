# ClassGuidedGAN, our variant of FUNIT, narrow at 32 px. It learns on two CPU cores in minutes.
# It is not the paper's model: see docs/funit.md.
seed_everything: 0
model:
  class_path: lightning_modules.ClassGuidedGAN
  init_args:
    width: 8
    depth: 2
    blocks: 1
    code_size: 16
    mlp_width: 64
    discriminator_width: 8
    discriminator_stages: 3
    reconstruction_weight: 10
    feature_weight: 2
    class_weight: 1
    r1_weight: 2
    learning_rate: 1.0e-3
    ema_decay: 0.98
data:
  class_path: datamodules.AnimalFaces
  init_args:
    root: data/animal_faces
    batch_size: 4
    image_size: 32
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  max_steps: 6000
  val_check_interval: 1000
evaluation:
  samples: 280
  judge_steps: 600
  backbone: resnet18.a1_in1k
  backbone_size: 64

# FUNIT as published (Liu et al., ICCV 2019): Animal Faces at 128 px. See docs/funit.md.
seed_everything: 0
model:
  class_path: lightning_modules.FUNIT
  init_args:
    r1_weight: 0.15625
    reconstruction_weight: 0.1
    feature_weight: 1
    learning_rate: 1.0e-4
data:
  class_path: datamodules.AnimalFaces
  init_args:
    root: data/animal_faces
    shots: 1
    batch_size: 64
    image_size: 128
trainer:
  devices: 1
  max_steps: 100000
  val_check_interval: 1000
